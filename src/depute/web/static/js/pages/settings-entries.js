// A panel of named entries in settings, which can be added, edited and deleted.

import { fill, h } from "../dom.js";
import { button, confirmDelete, dialog, empty, field, menu, panel } from "../widgets.js";

/** `row(name, value)` gives a row's parts. `form(value)` gives fields, and a way to `read` them. */
export function entriesPanel({ settings, save }, { title, text, noun, section, row, form }) {
  const list = h(".rows.flush");

  function edit(name) {
    const { content, read } = form(settings[section][name]?.value ?? {});
    const input = h("input", { value: name, required: true, disabled: Boolean(name) });
    const submit = () =>
      save(section, input.value.trim(), read(), name ? undefined : "").then(draw);
    dialog(
      name ? `Edit ${name}` : `Add a ${noun}`,
      [field("Name", input), content],
      "Save",
      submit,
    );
  }

  function entry([name, { value, path }]) {
    const { details, controls, below } = row(name, value);
    const remove = () =>
      confirmDelete(`Delete ${name}?`, `This removes it from ${path}.`, () =>
        save(section, name, null).then(draw),
      );
    const actions = menu(`Actions for ${name}`, () => [
      ["Edit", () => edit(name)],
      ["Delete", remove, "danger"],
    ]);
    return h(
      "article.row",
      { "aria-label": name },
      h(".grow", h("strong", name), h("small", details)),
      controls,
      actions,
      below,
    );
  }

  function draw() {
    const entries = Object.entries(settings[section]);
    return fill(list, entries.length ? entries.map(entry) : empty(`No ${noun}s yet`));
  }

  return panel(title, [text, button(`Add ${noun}`, () => edit(), "", "plus")], draw());
}
