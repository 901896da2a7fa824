// Choosing names for a list, where "inherit" (null) and "none" (an empty list) are not the same.

import { fill, h, icon } from "./dom.js";
import { choice } from "./widgets.js";

/** Known names as toggles. With `more`, a box takes any other name. */
export function chips(label, known, chosen, onchange, more) {
  const picked = new Set(chosen);
  const chip = (name) => {
    const flip = (event) => {
      picked[event.target.checked ? "add" : "delete"](name);
      onchange([...picked]);
    };
    const box = h("input", { type: "checkbox", checked: picked.has(name), onchange: flip });
    return h("label.chip", box, h("span", icon("check"), name));
  };
  const names = h(".chip-names");
  const draw = () => fill(names, [...new Set([...known, ...picked])].map(chip));
  const input = h("input.chip-input", { placeholder: more, "aria-label": `Add to ${label}` });
  const add = () => {
    const name = input.value.trim();
    input.value = "";
    if (!name) return;
    onchange([...picked.add(name)]);
    draw();
  };
  input.onchange = add;
  input.onkeydown = (event) => {
    if (event.key === "Enter") (event.preventDefault(), add());
  };
  draw();
  return h(".chips", names, more && input);
}

function group(label, control, body) {
  const head = h(".picker-head", h("span.label", label), control);
  return h(".picker", { role: "group", "aria-label": label }, head, body);
}

/** For a list with no inheritance. */
export function plainPicker({ label, hint, known, value, onchange, more }) {
  return group(label, null, [chips(label, known, value, onchange, more), hint && h("small", hint)]);
}

/** `inherits` says what null means here. */
export function listPicker({ label, known, value, onchange, inherits, more, all = "Inherit" }) {
  let chosen = value ?? [];
  const body = h("div");
  const views = {
    inherit: () => h(".list-state.inherited", icon("inherit"), inherits),
    none: () => h(".list-state.nothing", icon("none"), "None at all"),
    some: () => chips(label, known, chosen, (names) => onchange((chosen = names)), more),
  };
  const change = (state) => {
    fill(body, views[state]());
    onchange({ inherit: null, none: [], some: chosen }[state]);
  };
  const state = value === null ? "inherit" : value.length ? "some" : "none";
  const control = choice(label, { inherit: all, none: "None", some: "Choose" }, state, change);
  return group(label, control, fill(body, views[state]()));
}
