// The user's own settings, and for an admin, the server's.

import { api, get, getAll, may, me, path, signOut } from "../api.js";
import { fill, h } from "../dom.js";
import { listPicker } from "../picker.js";
import {
  badge,
  button,
  choice,
  heading,
  notice,
  panel,
  select,
  switchRow,
  toast,
} from "../widgets.js";
import { setCustomAgents } from "./agent-grant.js";
import { serversPanel } from "./settings-servers.js";
import { ceilingLists, sourcesPanel } from "./settings-sources.js";

const TIERS = {
  default: ["Default", "Chosen by your API keys"],
  instant: ["Instant", "auto"],
  high: ["High", "The same as default"],
  max: ["Max", "The same as default"],
};
const EFFORTS = {
  "": "Usual effort",
  low: "Low effort",
  medium: "Medium effort",
  high: "High effort",
};

export async function settingsPage() {
  const server = may("admin") ? await serverPanels() : [];
  return h(
    ".page.narrow",
    heading("Settings", "They apply to sessions from their next request."),
    accountPanel(),
    server,
  );
}

function accountPanel() {
  const root = document.documentElement.dataset;
  const setTheme = (theme) => localStorage.setItem("depute-theme", (root.theme = theme));
  const themes = choice(
    "Theme",
    { system: "System", light: "Light", dark: "Dark" },
    root.theme,
    setTheme,
  );
  const hint =
    "Your sessions also get the custom agents that are enabled and that their source selects.";
  return panel(
    "Your account",
    [`Signed in as ${me.name}.`, button("Sign out", signOut)],
    switchRow("Custom subagents by default", hint, me.custom_agents, setCustomAgents),
    h(".between", h("span.label", "Theme"), themes),
    h(
      ".between",
      h("span.label", "Permissions"),
      h(
        ".actions",
        me.can.map((each) => badge(each)),
      ),
    ),
  );
}

async function serverPanels() {
  const [settings, choices, { agents }] = await Promise.all([
    get("settings"),
    get("choices"),
    getAll("agents", "agents"),
  ]);
  const warnings = h(".stack");
  const showWarnings = () =>
    fill(
      warnings,
      settings.warnings.map((text) => notice("warn", text)),
    );

  /** A new entry has no version, so one that already has the name is not replaced. */
  async function save(section, name, value, version = settings[section][name]?.version ?? "") {
    const fresh = await api("PUT", path`settings/${section}/${name}`, { value, version });
    // The other entries keep the versions that their forms were drawn from.
    if (name in fresh[section]) settings[section][name] = fresh[section][name];
    else delete settings[section][name];
    settings.warnings = fresh.warnings;
    showWarnings();
    Object.assign(me, await get("me"));
    Object.assign(choices, await get("choices"));
  }

  const context = { settings, choices, agents, save };
  return [
    showWarnings(),
    tiersPanel(context),
    ceilingPanel(context),
    serversPanel(context),
    sourcesPanel(context),
  ];
}

/** A panel whose fields write into `changes`, and whose button saves those. */
function savingPanel(title, text, section, save, fields) {
  const changes = new Map();
  const submit = async () => {
    for (const [name, value] of changes)
      await save(section, name, value).then(() => changes.delete(name));
    toast("Saved");
  };
  return panel(
    title,
    [text, button("Save", submit)],
    fields((name) => (value) => changes.set(name, value)),
  );
}

function tiersPanel({ settings, choices, save }) {
  const row = (set, [tier, [label, placeholder]]) => {
    const value = settings.models[tier]?.value ?? "";
    const change = () => {
      const name = model.value.trim();
      set(tier)(name && effort.value ? { model: name, effort: effort.value } : name || null);
    };
    const properties = {
      list: "models",
      placeholder,
      oninput: change,
      "aria-label": `${label} model`,
    };
    const model = h("input", { ...properties, value: value.model ?? value });
    const own = value.effort && { [value.effort]: value.effort };
    const effort = select(
      { "": "", ...own, ...EFFORTS },
      value.effort ?? "",
      change,
      `${label} effort`,
    );
    return h(".tier", h("span.label", label), model, effort);
  };
  const stored = settings.models.default?.value;
  const overruled = settings.default_model && settings.default_model !== (stored?.model ?? stored);
  return savingPanel("Tiers", "The model that each tier means.", "models", save, (set) => [
    Object.entries(TIERS).map((entry) => row(set, entry)),
    overruled &&
      h(
        "small",
        "This server was started with the default model ",
        h("code", settings.default_model),
        ".",
      ),
    h(
      "datalist",
      { id: "models" },
      choices.models.map((value) => h("option", { value })),
    ),
  ]);
}

function ceilingPanel({ settings, choices, save }) {
  const picker = (set, [key, options]) =>
    listPicker({ ...options, value: settings.workspace[key]?.value ?? null, onchange: set(key) });
  const text = "No agent in this workspace gets more than this.";
  return savingPanel("Workspace ceiling", text, "workspace", save, (set) =>
    ceilingLists(choices).map((each) => picker(set, each)),
  );
}
