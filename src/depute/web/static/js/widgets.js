// The small parts that pages are made of.

import { fill, h, icon } from "./dom.js";
import { mark, tone, words } from "./format.js";

export const badge = (text, kind = "") => h(`span.badge.${kind}`, text);
export const status = (name) => h(`span.badge.${tone(name)}`, icon(mark(name)), words(name));
export const empty = (title, text) => h(".empty", h("strong", title), text && h("p", text));

export function notice(kind, ...content) {
  const role = kind === "bad" ? "alert" : null;
  const symbol = icon({ good: "check", quiet: "lock" }[kind] ?? "alert");
  return h(`.notice.${kind}`, { role }, symbol, h("div", ...content));
}

export function toast(text, kind = "") {
  const element = h(`.toast.${kind}`, text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), kind ? 8000 : 2500);
}

export function heading(title, text, ...actions) {
  const words = h("div", h("h1", title), text && h("p", text));
  return h("header.heading", words, h(".actions", ...actions));
}

export function panel(title, text, ...content) {
  const [words, ...actions] = [text].flat();
  const head = h("header", h("div", h("h2", title), words && h("p", words)), actions);
  return h("section.panel", { "aria-label": title }, head, h(".panel-body", ...content));
}

/** It ignores further clicks until `action` is done. */
export function button(label, action, kind = "", symbol) {
  let busy = false;
  const onclick = async () => {
    if (busy) return;
    busy = true;
    await Promise.resolve(action()).finally(() => (busy = false));
  };
  return h(`button.button.${kind}`, { type: "button", onclick }, symbol && icon(symbol), label);
}

export function field(label, control, hint) {
  control.ariaLabel = label;
  return h("label.field", h("span.label", label), control, hint && h("small", hint));
}

/** `options` maps each value to its label, or lists such pairs. */
export function select(options, value, onchange, label) {
  const pairs = Array.isArray(options) ? options : Object.entries(options);
  const items = pairs.map(([value, text]) => h("option", { value }, text));
  const properties = { value, "aria-label": label, onchange: (e) => onchange?.(e.target.value) };
  return h("select", properties, items);
}

export function searchBox(label, oninput) {
  const properties = { type: "search", placeholder: label, "aria-label": label };
  const input = h("input", { ...properties, oninput: () => oninput(input.value) });
  return h("label.search", icon("search"), input);
}

/** It flips back if `onchange` fails. */
export function toggle(label, checked, onchange, disabled = false) {
  const input = h("input.switch", { type: "checkbox", role: "switch", checked, disabled });
  input.ariaLabel = label;
  input.onchange = async () => {
    try {
      await onchange(input.checked);
    } catch (error) {
      input.checked = !input.checked;
      throw error;
    }
  };
  return input;
}

export function switchRow(label, hint, checked, onchange) {
  const words = h("span", h("span.label", label), h("small", hint));
  return h("label.switch-row", words, toggle(label, checked, onchange));
}

let groups = 0;

/** Radio buttons, so that arrow keys work. `kind` is "segments" or "tabs". */
export function choice(label, options, value, onchange, kind = "segments") {
  const name = `choice-${groups++}`;
  const items = Object.entries(options).map(([key, text]) => {
    const radio = { type: "radio", name, checked: key === value, onchange: () => onchange(key) };
    return h("label", h("input", radio), h("span", text));
  });
  return h(`.${kind}`, { role: "radiogroup", "aria-label": label }, items);
}

/** `items()` gives `[label, action, kind]` for each entry. */
export function menu(label, items) {
  const list = h(".menu", { popover: "auto", role: "menu" });
  const opener = h(
    "button.icon-button",
    { type: "button", popoverTargetElement: list },
    icon("more"),
  );
  Object.assign(opener, { ariaLabel: label, ariaHasPopup: "menu" });
  const entry = ([text, action, kind = ""], at) => {
    const onclick = () => (list.hidePopover(), action());
    return h(`button.${kind}`, { type: "button", role: "menuitem", autofocus: !at, onclick }, text);
  };
  list.addEventListener("beforetoggle", ({ newState }) => {
    if (newState !== "open") return;
    fill(list, items().filter(Boolean).map(entry));
    const { top, bottom, right } = opener.getBoundingClientRect();
    const above = bottom + 40 * list.children.length + 80 > innerHeight;
    list.style.right = `${document.documentElement.clientWidth - right}px`;
    list.style.top = above ? "auto" : `${bottom + 4}px`;
    list.style.bottom = above ? `${innerHeight - top + 4}px` : "auto";
  });
  list.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const all = [...list.children];
    all.at((all.indexOf(document.activeElement) + step) % all.length).focus();
  };
  return h("span.menu-holder", opener, list);
}

/** A form in a dialog. It stays open, with the error, if `submit` fails. */
export function dialog(title, content, verb, submit, kind = "primary") {
  const problem = h("div");
  const go = h(`button.button.${kind}`, verb);
  const onsubmit = async (event) => {
    event.preventDefault();
    go.disabled = true;
    try {
      await submit();
      box.close();
    } catch (error) {
      fill(problem, notice("bad", error.message));
    }
    go.disabled = false;
  };
  const footer = h(
    "footer.actions",
    button("Cancel", () => box.close()),
    go,
  );
  const form = h("form.stack", { onsubmit }, h("h2", title), content, problem, footer);
  const box = h("dialog", { "aria-label": title, onclose: () => box.remove() }, form);
  document.body.append(box);
  box.showModal();
}

export function confirmDelete(title, text, action) {
  dialog(title, h("p", text), "Delete", action, "danger");
}

/** A box for a message. Enter sends it, and Shift-Enter adds a line. */
export function composer(label, verb, send, ...controls) {
  const text = h("textarea", { rows: 2, placeholder: label, "aria-label": label });
  const go = h("button.button.primary", icon("send"), verb);
  const onsubmit = async (event) => {
    event.preventDefault();
    if (go.disabled) return;
    go.disabled = true;
    await send(text.value).finally(() => (go.disabled = false));
    text.value = "";
  };
  text.onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) return onsubmit(event);
  };
  return h("form.composer", { onsubmit }, text, h("footer", h(".actions", controls), go));
}
