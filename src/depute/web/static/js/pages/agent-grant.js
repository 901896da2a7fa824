// What an agent would really get, and trying it out.

import { api, get, may, me, path } from "../api.js";
import { fill, h, route } from "../dom.js";
import { dotted } from "../format.js";
import { badge, button, dialog, field, notice, panel, select } from "../widgets.js";

export async function setCustomAgents(wanted) {
  Object.assign(me, await api("PUT", "me", { custom_agents: wanted }));
}

const SWITCHED_OFF = "“Custom subagents by default” is off, so your sessions get only built-ins.";

export function customAgentsHint(then, text = SWITCHED_OFF, kind = "busy") {
  if (me.custom_agents || !may("run")) return null;
  const turnOn = async () => {
    await setCustomAgents(true);
    hint.remove();
    await then?.();
  };
  const hint = notice(kind, h(".between", h("span", text), button("Turn on", turnOn, "small")));
  return hint;
}

export function sourceSelect(onchange) {
  const sources = Object.entries(me.sources).map(([name, kind]) => [name, `${name} (${kind})`]);
  const options = me.source ? sources : [["", "No source"], ...sources];
  return select(options, me.source ?? "", onchange, "Source");
}

export function tryAgent({ name, scope }, source) {
  const task = h("textarea", { rows: 4, required: true, autofocus: true });
  const hint = `It really runs, in this workspace, in ${me.mode} mode.`;
  const content = [scope !== "builtin" && customAgentsHint(), field("Task", task, hint)];
  dialog(`Try ${name}`, content, "Run", async () => {
    const body = { subagent_type: name, prompt: task.value, source: source || null, wait: false };
    const run = await api("POST", "dispatch", body);
    location.hash = route("sessions", run.session, run.id);
  });
}

export function grantPanel(agent) {
  const source = sourceSelect(() => load());
  const body = h(".stack");

  async function load() {
    const query = source.value && path`?source=${source.value}`;
    try {
      const grant = await get(path`explain/${agent.name}` + query);
      const reason = grant.reason?.replace(/ (Available|Nearest of \d+): .*/, "");
      const refusal = () =>
        (agent.scope !== "builtin" && customAgentsHint(load, reason, "warn")) ||
        notice("warn", reason);
      fill(body, grant.available ? notice("good", "Available") : refusal(), described(grant));
    } catch (error) {
      fill(body, notice("bad", error.message));
    }
  }

  load();
  const run = may("run") && button("Try it", () => tryAgent(agent, source.value), "", "play");
  return panel(
    "Effective grant",
    ["As saved, in your sessions.", run],
    field("Source", source),
    body,
  );
}

function described(grant) {
  const row = (label, ...content) => [h("dt", label), h("dd", ...content)];
  const names = (label, list) =>
    list.length > 0 &&
    row(
      label,
      list.map((name) => badge(name, "good")),
    );
  const why = ({ tool, reason }) =>
    reason.replace(`${tool} is not `, "Not ").replace(`${tool} can `, "It can ");
  const withheld = ([reason, all]) =>
    h("li", h("code", all.map((it) => it.tool).join(", ")), h("small", reason));
  return [
    h(
      "dl.facts",
      row(
        "Model",
        dotted(grant.model ?? "none", grant.effort),
        grant.model_note && h("small", grant.model_note),
      ),
      row("Mode", dotted(grant.mode, grant.read_only && "read-only")),
      names("Tools", grant.tools) || row("Tools", badge("none", "warn")),
      names("Servers", grant.mcp_servers),
      names("Skills", grant.skills),
      grant.bounds.length > 0 &&
        row(
          "Bounds",
          grant.bounds.map((bound) => h("small", bound)),
        ),
    ),
    grant.missing.length > 0 && [
      h("h3", "Withheld, and why"),
      h("ul.withheld", [...Map.groupBy(grant.missing, why)].map(withheld)),
    ],
  ];
}
