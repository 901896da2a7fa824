// The fields of a definition. Each writes what the user gives it into `draft`.

import { may } from "../api.js";
import { fill, h } from "../dom.js";
import { listPicker, plainPicker } from "../picker.js";
import { choice, field, panel, select, switchRow } from "../widgets.js";

const TIERS = { instant: "Instant", default: "Default", high: "High", max: "Max" };
const RUNTIMES = { native: "Native", codex: "Codex CLI", cursor: "Cursor CLI", acp: "ACP program" };
const DEPTHS = { 0: "No children", 2: "One level of children", 3: "Two levels of children" };

export function agentForm(draft, choices, changed) {
  const set = (key) => (value) => ((draft[key] = value), changed());
  const list = (key, options) => ({ value: draft[key], onchange: set(key), ...options });
  const text = (tag, key, more) =>
    h(tag, { value: draft[key], oninput: (event) => set(key)(event.target.value), ...more });
  const custom = (...content) =>
    h("fieldset.stack", { disabled: draft.scope === "builtin" }, content);

  const identity = custom(
    field("Name", text("input", "name", { required: true, maxLength: 100 })),
    field(
      "Description",
      text("textarea", "description", { rows: 2, required: true }),
      "A parent reads this to decide when to delegate.",
    ),
    field("System prompt", text("textarea.mono", "prompt", { rows: 8, required: true })),
  );

  const known = choices.tools;
  const more = "Add a rule, as Bash(git diff:*)";
  const tools = custom(
    listPicker(
      list("tools", {
        label: "Allowed tools",
        known,
        more,
        inherits: "Every tool that its parent holds",
      }),
    ),
    plainPicker(
      list("disallowed_tools", {
        label: "Blocked tools",
        known,
        more,
        hint: "Blocking beats allowing.",
      }),
    ),
    switchRow(
      "Read-only",
      "It changes nothing, and its commands may only observe.",
      draft.read_only,
      set("read_only"),
    ),
  );

  const servers = Object.entries(choices.mcp_servers);
  const single = servers.flatMap(([server, names]) =>
    names.map((name) => `mcp__${server}__${name}`),
  );
  const extensions = [
    listPicker(
      list("mcp_servers", {
        label: "MCP servers",
        known: servers.map(([name]) => name),
        more: "Add a server's name",
        inherits: "Every server that its parent holds, unless you limit its allowed tools",
      }),
    ),
    custom(
      plainPicker(
        list("mcp_tools", {
          label: "Single MCP tools",
          known: single,
          more: "Add mcp__server__tool",
          hint: "With none picked, it gets every tool of its servers.",
        }),
      ),
      listPicker(
        list("depute_tools", {
          label: "depute's own operations",
          known: choices.depute_tools,
          inherits: "Those that its parent was granted. The main agent has none.",
        }),
      ),
    ),
    listPicker(
      list("skills", {
        label: "Skills",
        known: choices.skills,
        more: "Add a skill's name",
        inherits: "Every skill that its parent holds",
      }),
    ),
  ];

  return [
    panel("Identity", null, identity),
    panel("Model", null, modelPicker(draft.model, choices.models, set("model"))),
    panel("Tools", "It never gets more than its parent holds.", tools),
    panel("Extensions", null, extensions),
    panel("Running", null, custom(running(draft, set))),
  ];
}

function modelPicker(model, known, onchange) {
  const kind = !model || model === "inherit" ? "inherit" : model in TIERS ? "tier" : "fixed";
  const tier = select(TIERS, kind === "tier" ? model : "default", onchange);
  const fixed = h("input", { list: "models", placeholder: "provider/name", required: true });
  fixed.value = kind === "fixed" ? model : "";
  fixed.oninput = () => onchange(fixed.value.trim());
  const suggestions = h(
    "datalist",
    { id: "models" },
    known.map((value) => h("option", { value })),
  );
  const views = {
    inherit: h("small", "It runs on its parent's model."),
    tier: field("Tier", tier, "Settings say which model a tier means, when a run starts."),
    fixed: [field("Fixed model", fixed), suggestions],
  };
  const body = h("div", views[kind]);
  const change = (next) => {
    fill(body, views[next]);
    onchange({ inherit: null, tier: tier.value, fixed: fixed.value }[next]);
  };
  return [
    choice("Model", { inherit: "Inherit", tier: "Tier", fixed: "Fixed" }, kind, change),
    body,
  ];
}

function running(draft, set) {
  const turns = h("input", { type: "number", min: 1, placeholder: "50", value: draft.max_turns });
  turns.oninput = () => set("max_turns")(turns.valueAsNumber || null);

  const depth = draft.can_spawn && draft.max_spawn_depth !== 1 ? (draft.max_spawn_depth ?? 2) : 0;
  const nesting = select(DEPTHS, depth, (value) => {
    set("can_spawn")(value > 0);
    set("max_spawn_depth")(Number(value) || null);
  });

  const program = h("input.mono", { value: draft.command.join(" "), placeholder: "gemini --acp" });
  program.oninput = () => set("command")(program.value.trim() || []);
  const command = field("Command", program);
  command.hidden = draft.runtime !== "acp";
  const runtime = select(
    { [draft.runtime]: draft.runtime, ...RUNTIMES },
    draft.runtime,
    (value) => {
      command.hidden = value !== "acp";
      set("runtime")(value);
    },
  );
  runtime.disabled = !may("admin");

  const isolate = (on) => set("isolation")(on ? "worktree" : null);
  return [
    h(
      ".columns",
      field("Turns", turns, "The most that it may take."),
      field("Nesting", nesting, "Whether it may delegate."),
      field("Runtime", runtime, may("admin") ? "What runs its loop." : "Changing it takes admin."),
    ),
    command,
    switchRow(
      "Own worktree",
      "It works in a private copy, merged back at the end.",
      Boolean(draft.isolation),
      isolate,
    ),
  ];
}
