// A list that draws only the rows in view, so that thousands scroll and update smoothly.

import { h } from "./dom.js";

const SPARE = 8; // rows beyond each edge, for the keyboard to move onto

/** `paint(row, item)` fills a link. It runs again only when `version(item)` changes. */
export function longList(label, rowHeight, version, paint) {
  const rows = new Map();
  const inner = h(".long-inner");
  const element = h("nav.long-list", { "aria-label": label, onscroll: () => draw() }, inner);
  let items = [];

  function draw() {
    inner.style.height = `${items.length * rowHeight}px`;
    const first = Math.max(Math.floor(element.scrollTop / rowHeight) - SPARE, 0);
    const shown = items.slice(first, first + Math.ceil(innerHeight / rowHeight) + 2 * SPARE);
    const wanted = new Set(shown);
    for (const [item, row] of rows) if (!wanted.has(item)) (row.remove(), rows.delete(item));
    shown.forEach((item, at) => {
      if (!rows.has(item)) rows.set(item, h("a", { style: { height: `${rowHeight}px` } }));
      const row = rows.get(item);
      if (inner.children[at] !== row) inner.insertBefore(row, inner.children[at]);
      row.style.top = `${(first + at) * rowHeight}px`;
      if (row.painted !== (row.painted = version(item))) paint(row, item);
    });
  }

  element.onkeydown = (event) => {
    const side = { ArrowDown: "nextSibling", ArrowUp: "previousSibling" }[event.key];
    if (side) (event.preventDefault(), event.target[side]?.focus());
  };
  return { element, show: (next) => ((items = next), draw()) };
}
