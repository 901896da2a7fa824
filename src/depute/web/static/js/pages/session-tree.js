// Views of the whole tree: its rows, its timeline and its background work.

import { fill, h, icon, route } from "../dom.js";
import { count, dotted, duration, mark, tone, usage, words } from "../format.js";
import { longList } from "../long-list.js";

export const linkTo = (run) => route("sessions", run.split(".")[0], run);

function marker(status) {
  return h(
    `span.marker.${tone(status)}`,
    { role: "img", "aria-label": words(status) },
    icon(mark(status)),
  );
}

/** What to know before believing a report. */
function doubts(report) {
  if (!report) return null;
  const { denied, citations } = report.receipt;
  const unseen = citations.filter((each) => each.status !== "seen").length;
  const text = dotted(
    denied.length && `${denied.length} denied`,
    unseen && count(unseen, "doubtful citation"),
  );
  return text && [h("span.doubt.warn", text), " · "];
}

/** Each view has an `element`, and a `draw` that is cheap enough to call on every frame. */
export function treeView(state, selected) {
  const seconds = (run) => duration(state.endOf(run) - run.started);
  const version = (run) =>
    [run.seq, state.statusOf(run), run === selected(), seconds(run), usage(run.usage)].join();
  const list = longList("Tree", 54, version, (row, run) => {
    Object.assign(row, {
      className: "tree-row",
      href: linkTo(run.id),
      ariaCurrent: run === selected(),
    });
    row.style.paddingLeft = `${10 + 18 * run.level}px`;
    const title = h(".line", h("strong", run.agent), " ", run.task);
    const details = h(
      "small.line",
      doubts(run.report),
      run.doing || dotted(count(run.calls, "call"), usage(run.usage)),
    );
    fill(row, marker(state.statusOf(run)), h(".grow", title, details), h("small", seconds(run)));
  });
  return { element: list.element, draw: () => list.show(state.order) };
}

export function timelineView(state) {
  let [start, span] = [0, 1];
  const version = (run) => [state.statusOf(run), start, span].join();
  const list = longList("Timeline", 34, version, (row, run) => {
    const seconds = state.endOf(run) - run.started;
    const style = {
      left: `${(100 * (run.started - start)) / span}%`,
      width: `${(100 * seconds) / span}%`,
    };
    const status = state.statusOf(run);
    Object.assign(row, { className: "lane", href: linkTo(run.id), title: words(status) });
    const name = h(
      ".line",
      { style: { paddingLeft: `${12 * (run.level - 1)}px` } },
      h("strong", run.agent),
      " ",
      run.task,
    );
    fill(
      row,
      name,
      h(".track", h(`.bar.${tone(status)}`, { style })),
      h("small", duration(seconds)),
    );
  });
  const ticks = h(".ticks");
  const draw = () => {
    const children = state.order.filter((run) => run.parent);
    start = children.reduce((least, run) => Math.min(least, run.started), Infinity);
    span = children.reduce((most, run) => Math.max(most, state.endOf(run) - start), 0.1);
    const marks = [0, 0.5, 1].map((part) => h("small", duration(span * part)));
    fill(ticks, children.length ? marks : h("small", "No subagent has started."));
    list.show(children);
  };
  return { element: h(".timeline", h(".lane", h("span"), ticks), list.element), draw };
}

export function backgroundView(state) {
  const element = h("section.panel.background", { "aria-label": "Background work", hidden: true });
  let drawn = "";
  const draw = () => {
    const runs = state.order.filter((run) => run.background);
    const statuses = runs.map((run) => state.statusOf(run));
    if (drawn === (drawn = statuses.join())) return;
    const groups = Object.entries(Object.groupBy(statuses, words));
    const tally = dotted(...groups.map(([name, all]) => `${all.length} ${name}`));
    const row = (run) => {
      const outcome = h("small.line", run.report?.error || run.report?.text || "Still at work");
      const title = h(".line", h("strong", run.agent), " ", run.task);
      return h(
        "a.tree-row",
        { href: linkTo(run.id) },
        marker(state.statusOf(run)),
        h(".grow", title, outcome),
      );
    };
    element.hidden = !runs.length;
    fill(
      element,
      h("header", h("h2", "Background work"), h("small", tally)),
      h("div", runs.slice(-3).map(row)),
    );
  };
  return { element, draw };
}
