// Figures as charts, and the log.

import { get, may, path } from "../api.js";
import { fill, h } from "../dom.js";
import {
  NO_USAGE,
  addUsage,
  ago,
  cost,
  count,
  day,
  duration,
  number,
  percent,
  tone,
} from "../format.js";
import { badge, button, choice, empty, heading, panel, select } from "../widgets.js";
import { linkTo } from "./session-tree.js";

const OUTCOMES = { good: "Completed", quiet: "Stopped", bad: "Failed or cut short" };
const KINDS = { approved: "good", refused: "warn", denied: "bad", changed: "busy" };
const MAX_ROWS = 20;

function total(figures) {
  const sum = { calls: 0, seconds: 0, usage: NO_USAGE, good: 0, quiet: 0, bad: 0 };
  for (const { calls, seconds, usage, status } of figures) {
    sum.calls += calls;
    sum[tone(status)] += calls;
    sum.seconds += seconds;
    sum.usage = addUsage(sum.usage, usage);
  }
  return { ...sum, mean: sum.seconds / (sum.calls || 1), usd: sum.usage.usd ?? 0 };
}

const cacheHits = ({ usage }) => percent(usage.cached_tokens, usage.input_tokens);
const outcomes = (sum) => Object.keys(OUTCOMES).map((kind) => [kind, sum[kind]]);
const largest = (sums, key) => Math.max(...sums.map((sum) => sum[key])) || 1;

/** Parts, as `[tone, value]`, that fill a track when they add up to `most`. */
function bars(parts, most, side) {
  const bar = ([kind, value]) =>
    value > 0 && h(`.bar.${kind}`, { style: { [side]: `${(100 * value) / most}%` } });
  return parts.map(bar);
}

function dailyChart(title, days, key, parts, label, legend) {
  const most = largest(days, key);
  const column = (sum) =>
    h(
      ".column",
      { title: `${day(sum.day)}: ${label(sum[key])}` },
      bars(parts(sum), most, "height"),
    );
  const busy = days.filter((sum) => sum[key]).map((sum) => `${day(sum.day)}: ${label(sum[key])}`);
  const ends = [days[0], days[days.length >> 1], days.at(-1)].map((sum) =>
    h("small", day(sum.day)),
  );
  const plot = h(".plot", { role: "img", "aria-label": busy.join(", ") }, days.map(column));
  return panel(
    title,
    [null, legend],
    h(
      ".chart",
      h(".scale", h("small", label(most)), h("small", "0")),
      plot,
      h("span"),
      h(".ticks", ends),
    ),
  );
}

function breakdown(title, figures, key) {
  const groups = [...Map.groupBy(figures, (each) => each[key])];
  const sums = groups
    .map(([name, all]) => ({ name, ...total(all) }))
    .sort((a, b) => b.calls - a.calls);
  const head = ["Name", "Calls", "Completed", "Mean duration", "Cost", "Cache hits"];
  const cell = ([text, parts, most], at) =>
    h(
      "td",
      { "data-label": head[at + 1] },
      h(".measure", h("span", text), h(".track", bars(parts, most, "width"))),
    );
  const measures = (sum) => [
    [number(sum.calls), outcomes(sum), largest(sums, "calls")],
    [percent(sum.good, sum.calls), [["good", sum.good]], sum.calls],
    [duration(sum.mean), [["busy", sum.mean]], largest(sums, "mean")],
    [cost(sum.usage.usd), [["busy", sum.usd]], largest(sums, "usd")],
    [cacheHits(sum), [["busy", sum.usage.cached_tokens]], sum.usage.input_tokens],
  ];
  const row = (sum) =>
    h("tr", h("th", { scope: "row", title: sum.name }, sum.name), measures(sum).map(cell));
  const note = sums.length > MAX_ROWS && `The ${MAX_ROWS} busiest of ${number(sums.length)}.`;
  return panel(title, note, table(head, sums.slice(0, MAX_ROWS).map(row)));
}

function table(head, rows) {
  const titles = h(
    "tr",
    head.map((text) => h("th", { scope: "col" }, text)),
  );
  return h(".table", { tabIndex: 0 }, h("table", h("thead", titles), h("tbody", rows)));
}

function charts({ figures, first_day: first, last_day: last }) {
  if (!figures.length) return h(".panel", empty("No run has ended in this period"));
  const [all, byDay] = [total(figures), Map.groupBy(figures, (each) => each.day)];
  const days = Array.from({ length: last - first + 1 }, (_, at) => ({
    day: first + at,
    ...total(byDay.get(first + at) ?? []),
  }));
  const tiles = {
    Calls: number(all.calls),
    Completed: percent(all.good, all.calls),
    "Mean duration": duration(all.mean),
    Cost: cost(all.usage.usd),
    "Cache hits": cacheHits(all),
  };
  const legend = h(
    ".legend",
    Object.entries(OUTCOMES).map(([kind, text]) => h("small", h(`span.bar.${kind}`), text)),
  );
  return [
    h(
      ".tiles",
      Object.entries(tiles).map(([label, value]) =>
        h(".panel.tile", h("small", label), h("strong", value)),
      ),
    ),
    h(
      ".pair",
      dailyChart("Calls by day", days, "calls", outcomes, (calls) => count(calls, "call"), legend),
      all.usd
        ? dailyChart("Cost by day", days, "usd", (sum) => [["busy", sum.usd]], cost)
        : panel("Cost by day", null, empty("No known cost", "The models are free or have no price.")),
    ),
    breakdown("By agent", figures, "agent"),
    breakdown("By model", figures, "model"),
  ];
}

async function logPanel() {
  const body = h(".stack");
  const row = ({ at, kind, subject, detail, by, run, agent }) =>
    h(
      "tr",
      h("td", { title: new Date(at * 1000).toLocaleString() }, ago(at)),
      h("td", badge(kind, KINDS[kind])),
      h("td.wide", subject, h("small", detail)),
      h("td", by ?? (kind === "denied" ? "the gate" : "local user")),
      h("td", run && h("a", { href: linkTo(run) }, agent)),
    );
  async function load(offset = 0) {
    const page = await get(
      path`log?limit=20&offset=${offset}` + (kind.value && path`&kind=${kind.value}`),
    );
    const rows = page.entries.map(row);
    const paging = [
      offset > 0 && button("Newer", () => load(offset - 20)),
      page.next && button("Older", () => load(page.next)),
    ];
    fill(
      body,
      rows.length ? table(["When", "Kind", "What", "By", "Agent"], rows) : empty("Nothing yet"),
      h(".centred", paging),
    );
  }
  const kinds = {
    "": "Everything",
    approved: "Approved",
    refused: "Refused",
    denied: "Denied",
    changed: "Changes",
  };
  const kind = select(kinds, "", () => load(), "Kind");
  await load();
  return panel("Log", ["Approvals, denials, and changes to definitions and settings.", kind], body);
}

export async function dashboardPage() {
  const figures = h(".stack");
  const load = async (days) => fill(figures, charts(await get(path`dashboard?days=${days}`)));
  const [log] = await Promise.all([logPanel(), may("run") && load(30)]);
  const period =
    may("run") && choice("Period", { 7: "7 days", 30: "30 days", 90: "90 days" }, "30", load);
  const text = may("admin")
    ? "Every run that has ended, from here and from the command line."
    : "Your runs that have ended.";
  return h(".page", heading("Dashboard", text, period), figures, log);
}
