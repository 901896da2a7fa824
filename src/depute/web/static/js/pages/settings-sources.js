// Where sessions come from, and the agents that each source selects.

import { h } from "../dom.js";
import { dotted } from "../format.js";
import { listPicker } from "../picker.js";
import { badge, field, select } from "../widgets.js";
import { entriesPanel } from "./settings-entries.js";

const KINDS = {
  interactive: "Interactive: a person drives it",
  bot: "Bot: only the explorer, no shell or web",
  template: "Template: a fixed prompt, built-ins only",
};

/** The pickers of a ceiling, by their key in settings. A source has them too. */
export function ceilingLists(choices) {
  const open = { all: "No limit", inherits: "Nothing is held back here" };
  return [
    [
      "tools",
      { label: "Tools", known: choices.tools, more: "Add a rule, as Bash(git diff:*)", ...open },
    ],
    [
      "mcp_servers",
      {
        label: "Allowed MCP servers",
        known: Object.keys(choices.mcp_servers),
        more: "Add a server's name",
        ...open,
      },
    ],
    ["skills", { label: "Skills", known: choices.skills, more: "Add a skill's name", ...open }],
  ];
}

export function sourcesPanel(context) {
  const names = (builtin) =>
    context.agents
      .filter((agent) => (agent.scope === "builtin") === builtin)
      .map((agent) => agent.name);

  function form(source) {
    const draft = { ...source };
    const picker = ([key, options]) =>
      listPicker({
        value: source[key] ?? null,
        onchange: (value) => (draft[key] = value),
        ...options,
      });
    const builtins = { all: names(true), auto: null }[source.builtins ?? "auto"];
    const prompt = h("textarea", {
      rows: 3,
      value: source.prompt,
      oninput: () => (draft.prompt = prompt.value || null),
    });
    const parts = {
      template: field("Prompt", prompt, "Its {fields} are asked for when a session starts."),
      interactive: picker([
        "agents",
        {
          label: "Custom agents",
          known: names(false),
          all: "All",
          inherits: "Every custom agent that is enabled",
          more: "Add an agent's name",
        },
      ]),
    };
    const setKind = (kind) => {
      draft.kind = kind;
      for (const [only, part] of Object.entries(parts)) part.hidden = only !== kind;
    };
    setKind(source.kind ?? "interactive");
    const content = [
      field("Kind", select(KINDS, draft.kind, setKind)),
      Object.values(parts),
      picker([
        "builtins",
        {
          label: "Built-in agents",
          known: names(true),
          value: builtins === undefined ? source.builtins : builtins,
          all: "Automatic",
          inherits: "general, or explorer where edits are not allowed",
        },
      ]),
      ceilingLists(context.choices).map(picker),
    ];
    return { content, read: () => draft };
  }

  function row(name, { kind = "interactive", agents, tools }) {
    const selected =
      kind !== "interactive" || agents?.length === 0
        ? "No custom agents"
        : agents
          ? `Selects ${agents.join(", ")}`
          : "Selects every custom agent";
    return {
      details: dotted(selected, tools && `tools: ${tools.join(", ") || "none"}`),
      controls: badge(kind),
    };
  }

  const text = "Where a session comes from. Each has its own ceiling and choice of agents.";
  return entriesPanel(context, {
    title: "Session sources",
    text,
    noun: "source",
    section: "sources",
    row,
    form,
  });
}
