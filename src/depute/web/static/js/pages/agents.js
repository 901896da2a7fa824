// The catalogue, as cards.

import { api, getAll, may, path } from "../api.js";
import { fill, h, icon, route } from "../dom.js";
import { count } from "../format.js";
import {
  badge,
  confirmDelete,
  empty,
  heading,
  menu,
  notice,
  searchBox,
  toggle,
} from "../widgets.js";
import { customAgentsHint, tryAgent } from "./agent-grant.js";

export const SCOPES = {
  builtin: "Built in",
  project: "Project",
  user: "Personal",
  settings: "Settings",
};

export function deleteAgent(agent, then) {
  const text = `This removes ${agent.path ?? "its table in settings"}. Past runs are kept.`;
  confirmDelete(`Delete ${agent.name}?`, text, () =>
    api("DELETE", path`agents/${agent.name}`).then(then),
  );
}

export async function agentsPage() {
  const grid = h(".cards");
  const notes = h(".stack");
  let agents = [];
  let words = [];

  async function load() {
    const page = await getAll("agents", "agents");
    agents = page.agents;
    const problems = page.errors.map((it) => notice("warn", h("code", it.path), " ", it.error));
    fill(notes, agents.some((agent) => agent.scope !== "builtin") && customAgentsHint(), problems);
    draw();
  }

  function draw() {
    const text = (agent) => `${agent.name} ${agent.description}`.toLowerCase();
    const shown = agents.filter((agent) => words.every((word) => text(agent).includes(word)));
    fill(grid, shown.length ? shown.map(card) : empty("No subagent matches"));
  }

  async function move(agent, position) {
    if (position < 0 || position >= agents.length) return;
    await api("PUT", path`agent-order/${agent.name}`, { position }).finally(load);
    const moved = [...grid.children].find((each) => each.ariaLabel === agent.name);
    moved?.querySelector(".grip")?.focus();
  }

  function actions(agent) {
    const [at, manages] = [agents.indexOf(agent), may("manage-agents")];
    return [
      [manages ? "Edit" : "Open", () => (location.hash = route("agents", agent.name))],
      may("run") && ["Try it", () => tryAgent(agent)],
      manages && ["Duplicate", () => (location.hash = route("new-agent", agent.name))],
      manages && at > 0 && ["Move earlier", () => move(agent, at - 1)],
      manages && at < agents.length - 1 && ["Move later", () => move(agent, at + 1)],
      manages && agent.scope !== "builtin" && ["Delete", () => deleteAgent(agent, load), "danger"],
    ];
  }

  function grip(agent) {
    const onkeydown = (event) => {
      const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
      if (step) return (event.preventDefault(), move(agent, agents.indexOf(agent) + step));
    };
    const onpointerdown = (event) => drag(event, (position) => move(agent, position));
    const label = { "aria-label": `Move ${agent.name}`, title: "Drag, or use the arrow keys" };
    return h("button.icon-button.grip", { ...label, onkeydown, onpointerdown }, icon("grip"));
  }

  function card(agent) {
    const setEnabled = async (enabled) => {
      Object.assign(agent, await api("PUT", path`agents/${agent.name}`, { enabled }));
    };
    const fixed = agent.scope === "builtin" || !may("manage-agents");
    const enabled = toggle(`Enable ${agent.name}`, agent.enabled, setEnabled, fixed);
    if (agent.scope === "builtin") enabled.title = "A built-in is always on";
    return h(
      "article.card",
      { "aria-label": agent.name },
      h(
        "header",
        may("manage-agents") && !words.length && grip(agent),
        h("h2", h("a", { href: route("agents", agent.name) }, agent.name)),
        enabled,
        menu(`Actions for ${agent.name}`, () => actions(agent)),
      ),
      h("p", agent.description || "No description"),
      h("footer", facts(agent)),
    );
  }

  const search = (text) => {
    words = text.toLowerCase().split(/\s+/).filter(Boolean);
    draw();
  };
  const create = h("a.button.primary", { href: route("new-agent") }, icon("plus"), "New subagent");
  await load();
  const text = "The agents that a session can hand work to, in the order that it sees them.";
  const top = heading(
    "Subagents",
    text,
    searchBox("Search subagents", search),
    may("manage-agents") && create,
  );
  return h(".page", top, notes, grid);
}

function facts({ scope, model, tools, runtime, warnings }) {
  return [
    badge(SCOPES[scope], scope === "builtin" ? "" : "busy"),
    model && model !== "inherit" ? badge(model) : badge("inherits model", "inherited"),
    tools === null && badge("inherits tools", "inherited"),
    tools && (tools.length ? badge(count(tools.length, "tool")) : badge("no tools", "warn")),
    runtime !== "native" && badge(runtime),
    warnings.length > 0 && badge(count(warnings.length, "warning"), "warn"),
  ];
}

/** Pointer events, since drag-and-drop events do not work by touch. */
function drag(start, drop) {
  const card = start.target.closest(".card");
  const place = (element) => [...card.parentNode.children].indexOf(element);
  const from = place(card);
  const done = new AbortController();
  const over = ({ clientX, clientY }) => {
    const other = document.elementFromPoint(clientX, clientY)?.closest(".card");
    if (other && other !== card) other[place(other) > place(card) ? "after" : "before"](card);
  };
  const end = () => {
    done.abort();
    card.classList.remove("dragged");
    if (place(card) !== from) drop(place(card));
  };
  card.classList.add("dragged");
  addEventListener("pointermove", over, { signal: done.signal });
  addEventListener("pointerup", end, { signal: done.signal });
  addEventListener("pointercancel", end, { signal: done.signal });
}
