// Creating and changing one agent.

import { api, get, me, path } from "../api.js";
import { fill, h, icon, route } from "../dom.js";
import { dotted, words } from "../format.js";
import { button, empty, heading, notice, panel, toast } from "../widgets.js";
import { agentForm } from "./agent-form.js";
import { grantPanel } from "./agent-grant.js";
import { SCOPES, deleteAgent } from "./agents.js";

const BLANK = {
  ...{ name: "", description: "", prompt: "", model: null, runtime: "native", command: [] },
  ...{ tools: null, disallowed_tools: [], mcp_servers: null, mcp_tools: [] },
  ...{ depute_tools: null, skills: null, read_only: false, warnings: [] },
};

const differing = (a, b) =>
  Object.keys(a).filter((key) => JSON.stringify(a[key]) !== JSON.stringify(b[key]));

/** Without a name it is a new agent, which may start as a copy of the one named `like`. */
export async function editorPage(name, like) {
  const read = (name) => get(path`agents/${name}`);
  const [choices, first] = await Promise.all([
    get("choices"),
    name || like ? read(name || like) : BLANK,
  ]);
  const page = h(".page");
  page.address = () => (name ? route("agents", name) : route("new-agent", like ?? ""));

  function show(agent) {
    const draft = { ...agent };
    const problem = h("div");
    const state = h("small", "No changes");
    const dirty = (page.unsaved = () => differing(draft, agent).length > 0);
    const changed = () => {
      state.className = dirty() ? "unsaved" : "";
      state.textContent = dirty() ? "Unsaved changes" : "No changes";
    };

    async function save(version) {
      const changes = Object.fromEntries(differing(draft, agent).map((key) => [key, draft[key]]));
      try {
        const saved = await (name
          ? api("PUT", path`agents/${name}`, { ...changes, version })
          : api("POST", "agents", draft));
        toast("Saved");
        name = saved.name;
        history.replaceState(null, "", route("agents", name));
        show(saved);
      } catch (error) {
        const theirs = name && error.status === 409 && (await read(name));
        fill(
          problem,
          theirs && theirs.version !== version ? conflict(theirs) : notice("bad", error.message),
        );
      }
    }

    function conflict(theirs) {
      const fields = differing(theirs, agent)
        .filter((key) => key !== "version")
        .map(words);
      return notice(
        "bad",
        h(
          "p",
          `Someone else changed ${fields.join(", ") || "this agent"} while you were editing. Your edits are not saved yet.`,
        ),
        h(
          ".actions",
          button("Save mine on top", () => save(theirs.version), "small"),
          button("Discard mine", () => show(theirs), "small"),
        ),
      );
    }

    const onsubmit = (event) => (event.preventDefault(), save(agent.version));
    const submit = h("button.button.primary", name ? "Save" : "Create");
    const form = h(
      "form.stack",
      { onsubmit },
      notes(agent),
      h("fieldset.stack", { disabled: Boolean(agent.locked) }, agentForm(draft, choices, changed)),
      !agent.locked && h(".save-bar", problem, h(".between", state, submit)),
    );
    const gone = () => ((page.unsaved = null), (location.hash = route("agents")));
    const remove = () => deleteAgent(agent, gone);
    const removable = name && !agent.locked && agent.scope !== "builtin";
    const later = () =>
      panel(
        "Effective grant",
        null,
        empty("Not created yet", "Then this shows what it gets, and why."),
      );
    fill(
      page,
      h("a.back", { href: route("agents") }, icon("back"), "Subagents"),
      heading(
        name ? agent.name : "New subagent",
        name && dotted(SCOPES[agent.scope], agent.path?.replace(`${me.workspace}/`, "")),
        removable && button("Delete", remove),
      ),
      h(".editor", form, h("aside", name ? grantPanel(agent) : later())),
    );
  }

  const copy = { name: `${first.name}-copy`, scope: "project", locked: null, warnings: [] };
  show(like ? { ...first, ...copy } : first);
  return page;
}

function notes({ locked, scope, warnings }) {
  const builtin = "This agent is built in. Only its model, MCP servers and skills can be changed.";
  return [
    (locked || scope === "builtin") && notice("quiet", locked ?? builtin),
    warnings.map((warning) => notice("warn", warning)),
  ];
}
