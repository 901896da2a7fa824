// The frame, and which page an address shows.

import { get, isSignedIn, may, me, signIn } from "./api.js";
import { fill, h, icon, route } from "./dom.js";
import { editorPage } from "./pages/agent-editor.js";
import { agentsPage } from "./pages/agents.js";
import { dashboardPage } from "./pages/dashboard.js";
import { sessionPage } from "./pages/session.js";
import { sessionsPage } from "./pages/sessions.js";
import { settingsPage } from "./pages/settings.js";
import { brand, signInPage } from "./pages/sign-in.js";
import { dialog, empty, toast } from "./widgets.js";

const SECTIONS = {
  sessions: ["Sessions", () => may("run")],
  agents: ["Subagents", () => may("view-agents")],
  dashboard: ["Dashboard", () => may("run") || may("view-agents")],
  settings: ["Settings", () => true],
};

// A page gets a signal, which aborts when the user leaves it, and the rest of its address.
const PAGES = {
  sessions: (signal, id, run) => (id ? sessionPage(signal, id, run) : sessionsPage(signal)),
  agents: (signal, name) => (name ? editorPage(name) : agentsPage()),
  "new-agent": (signal, like) => editorPage(null, like),
  dashboard: dashboardPage,
  settings: settingsPage,
};

const app = document.getElementById("app");
const main = h("main", { tabIndex: -1 });
let leave = new AbortController();

const sections = () => Object.keys(SECTIONS).filter((name) => SECTIONS[name][1]());

function sidebar() {
  const link = (name) => h("a", { href: route(name) }, icon(name), SECTIONS[name][0]);
  const folder = h("strong", me.workspace.split("/").at(-1));
  return h(
    "aside.sidebar",
    brand(),
    h(".workspace", { title: me.workspace }, folder, h("small", `${me.mode} mode`)),
    h("nav", { "aria-label": "Sections" }, sections().map(link)),
    h(".who", h("span.avatar", [...me.name][0]), h("span", me.name)),
  );
}

/** The address goes back to the page's own until the user agrees. */
function askBeforeLeaving(page) {
  const wanted = location.hash;
  history.replaceState(null, "", page.address());
  const discard = () => ((page.unsaved = null), (location.hash = wanted));
  dialog("Leave without saving?", h("p", "Your changes will be lost."), "Leave", discard, "danger");
}

async function show() {
  if (location.hash.startsWith("#token=")) return location.reload();
  const [name, ...parts] = location.hash.slice(2).split("/").map(decodeURIComponent);
  if (!Object.hasOwn(PAGES, name)) return location.replace(route(sections()[0]));
  if (main.firstChild?.handles?.(name, ...parts)) return;
  if (main.firstChild?.unsaved?.()) return askBeforeLeaving(main.firstChild);
  leave.abort();
  const { signal } = (leave = new AbortController());
  const section = name === "new-agent" ? "agents" : name;
  for (const link of app.querySelectorAll(".sidebar nav a")) {
    link.ariaCurrent = link.hash === route(section) ? "page" : null;
  }
  const failed = (error) => h(".page", empty("This page cannot be shown", error.message));
  const page = await PAGES[name](signal, ...parts).catch(failed);
  if (signal.aborted) return;
  fill(main, page).focus({ preventScroll: true });
  scrollTo(0, 0);
  document.title = `${page.querySelector("h1")?.textContent ?? SECTIONS[section][0]} · depute`;
}

async function start() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (token) {
    history.replaceState(null, "", "/");
    await signIn(token).catch(() => toast("That sign-in link no longer works.", "bad"));
  }
  addEventListener("hashchange", () => (me.name ? show() : location.reload()));
  if (!isSignedIn()) return fill(app, signInPage());
  Object.assign(me, await get("me"));
  fill(app, sidebar(), main);
  await show();
}

document.documentElement.dataset.theme = localStorage.getItem("depute-theme") ?? "system";
addEventListener("beforeunload", (event) => main.firstChild?.unsaved?.() && event.preventDefault());
// Any action that fails says why, so pages catch only what they can do something about.
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  toast(event.reason.message, "bad");
});
start().catch((error) => fill(app, h("main", empty("The console cannot start", error.message))));
