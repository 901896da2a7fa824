// Starting a session, and the list of them.

import { api, get, may, me, path } from "../api.js";
import { coalesce, fill, h, route } from "../dom.js";
import { ago, count, dotted, usage } from "../format.js";
import {
  button,
  choice,
  composer,
  confirmDelete,
  empty,
  heading,
  menu,
  searchBox,
  select,
  status,
  toast,
} from "../widgets.js";
import { sourceSelect } from "./agent-grant.js";

const MODES = {
  plan: "Plan mode",
  ask: "Ask mode",
  edit: "Edit mode",
  bypass: "Bypass mode",
};
const PAGE = 50;

/** The entries of a session's menu. `then` hears what was done. */
export function sessionActions({ id, archived }, then) {
  const verb = archived ? "restore" : "archive";
  const shelve = async () => {
    await api("POST", path`sessions/${id}/${verb}`);
    toast(archived ? "Restored" : "Archived");
    await then(verb);
  };
  const remove = () => api("DELETE", path`sessions/${id}`).then(() => then("delete"));
  const warning = "Its transcripts and its subagents' go for good. The workspace is not touched.";
  return [
    [archived ? "Restore" : "Archive", shelve],
    ["Delete", () => confirmDelete("Delete this session?", warning, remove), "danger"],
  ];
}

function starter() {
  const modes = Object.entries(MODES);
  const mode = select(
    modes.slice(0, Object.keys(MODES).indexOf(me.mode) + 1),
    me.mode,
    null,
    "Mode",
  );
  const fields = h(".columns.template");
  const ask = (name) => h("input", { name, placeholder: name, "aria-label": name, required: true });
  const showFields = () => fill(fields, (me.fields[source.value] ?? []).map(ask));
  const source = sourceSelect(showFields);
  const start = async (prompt) => {
    const given = Object.fromEntries(
      [...fields.children].map((input) => [input.name, input.value]),
    );
    const body = { prompt, fields: given, mode: mode.value, source: source.value || null };
    location.hash = route("sessions", (await api("POST", "sessions", body)).id);
  };
  const form = composer(
    "Describe a task to start a session",
    "Start",
    start,
    mode,
    source.length > 1 && source,
  );
  form.lastChild.before(showFields());
  return form;
}

export async function sessionsPage(signal) {
  const list = h(".panel.rows");
  const more = h(".centred");
  const query = { search: "", archived: false, offset: 0 };
  let drawn = "";

  const load = coalesce(async () => {
    const { search, archived, offset } = query;
    const page = await get(
      path`sessions?search=${search}&archived=${archived}&offset=${offset}&limit=${PAGE}`,
    );
    if (
      drawn === (drawn = JSON.stringify([page, query, page.sessions.map((it) => ago(it.updated))]))
    )
      return;
    const rows = page.sessions.map((session) =>
      row(session, page.waiting.includes(session.id), load),
    );
    const focused = list.contains(document.activeElement) && document.activeElement.hash;
    const none =
      search || archived
        ? empty("No session matches")
        : empty("No sessions yet", "Start one above. Runs from the command line show up here too.");
    fill(list, rows.length ? rows : none);
    [...list.querySelectorAll("a")].find((link) => link.hash === focused)?.focus();
    fill(
      more,
      offset > 0 && button("Newer", () => change({ offset: offset - PAGE })),
      page.next !== null && button("Older", () => change({ offset: page.next })),
    );
  });
  const change = (changes) => (Object.assign(query, { offset: 0 }, changes), load());

  await load();
  const idle = () => !document.hidden && !list.querySelector(":popover-open, button:focus");
  const timer = setInterval(
    () => (signal.aborted ? clearInterval(timer) : idle() && load().catch(() => {})),
    2000,
  );
  const shelf = (value) => change({ archived: value === "archived" });
  return h(
    ".page.narrow",
    heading(
      "Sessions",
      may("admin")
        ? "Everyone's conversations, from here and from the command line."
        : "Your conversations.",
    ),
    starter(),
    h(
      ".between",
      choice("Show", { active: "Active", archived: "Archived" }, "active", shelf),
      searchBox("Search sessions", (search) => change({ search })),
    ),
    list,
    more,
  );
}

function row(session, waiting, reload) {
  const title = session.title || "Untitled";
  const elsewhere = session.workspace !== me.workspace && session.workspace;
  const details = dotted(
    session.user ?? "command line",
    session.source,
    elsewhere,
    count(session.agents, "subagent"),
    usage(session.usage),
  );
  return h(
    "article.row",
    { "aria-label": title },
    h("a.grow", { href: route("sessions", session.id) }, h("strong", title), h("small", details)),
    status(waiting ? "waiting" : session.status),
    h("small.when", ago(session.updated)),
    menu(`Actions for ${title}`, () => sessionActions(session, reload)),
  );
}
