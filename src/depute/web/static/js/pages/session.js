// One session, live: its tree beside the run that is selected.

import { api, follow, get, path } from "../api.js";
import { fill, h, icon, route } from "../dom.js";
import { count, dotted, usage } from "../format.js";
import { badge, button, choice, composer, menu, status } from "../widgets.js";
import { approvalsView } from "./session-approvals.js";
import { diffView, receiptView, transcriptView } from "./session-run.js";
import { SessionState } from "./session-state.js";
import { backgroundView, linkTo, timelineView, treeView } from "./session-tree.js";
import { sessionActions } from "./sessions.js";

const TABS = { transcript: "Transcript", receipt: "Receipt", diff: "Diff", timeline: "Timeline" };
const VIEWS = {
  transcript: transcriptView,
  receipt: receiptView,
  diff: diffView,
  timeline: timelineView,
};

/** An element that is filled again only when its key changes, so that focus and clicks survive. */
function region(selector, key, content) {
  const element = h(selector);
  let drawn;
  return { element, draw: () => drawn !== (drawn = String(key())) && fill(element, content()) };
}

export async function sessionPage(signal, id, wanted) {
  const session = await get(path`sessions/${id}`);
  const state = new SessionState();
  const top = () => state.runs.get(id);
  // A lone dispatch has no conversation to show.
  const first = () => (!top().prompted && state.runs.size === 2 ? top().children[0] : top());
  const selected = () => state.runs.get(wanted) ?? first();
  const overall = () => (state.approvals.size ? "waiting" : state.statusOf(top()));
  const isLive = (run) => run.status === "running" && state.driver === "server";
  const cancel = (label, run) =>
    button(label, () => api("POST", path`runs/${run.id}/cancel`), "", "stop");
  let [tab, connected, view, frame] = ["transcript", true];

  const summary = region(
    ".summary",
    () => [
      overall(),
      state.runs.size,
      usage(top().usage),
      connected,
      state.mode,
      session.archived,
    ],
    () => [
      connected ? status(overall()) : badge("Reconnecting…", "warn"),
      session.archived && badge("Archived"),
      h(
        "small",
        dotted(
          session.user ?? "command line",
          session.source,
          state.mode && `${state.mode} mode`,
          count(state.runs.size - 1, "subagent"),
          usage(top().usage),
        ),
      ),
    ],
  );
  const resumable = () => !state.driver && (top().resumable || top().status === "running");
  const controls = region(
    ".actions",
    () => [isLive(top()), resumable()],
    () => [
      isLive(top()) && cancel("Cancel", top()),
      resumable() && button("Resume", () => api("POST", path`sessions/${id}/resume`), "", "play"),
    ],
  );
  const runHead = region(
    ".run-head",
    () => [selected().id, state.statusOf(selected())],
    () => [
      h("h2.line", selected().agent, " ", h("span", selected().task)),
      selected().parent && status(state.statusOf(selected())),
      selected().parent && isLive(selected()) && cancel("Stop", selected()),
    ],
  );
  const body = region(
    ".run-body",
    () => [selected().id, tab],
    () => (view = VIEWS[tab](state, selected())).element,
  );

  const chat = composer("Message the main agent", "Send", (text) =>
    api("POST", path`sessions/${id}/messages`, { text }),
  );
  const foot = region(
    ".run-foot",
    () => [selected() === top(), state.driver === "other"],
    () => {
      if (selected() !== top())
        return h(
          "small",
          "A subagent's transcript is read-only. ",
          h("a", { href: linkTo(id) }, "Back to the conversation"),
        );
      return state.driver === "other"
        ? h("small", "This session is running in another process.")
        : chat;
    },
  );

  const [tree, background, approvals] = [
    treeView(state, selected),
    backgroundView(state),
    approvalsView(state, id),
  ];
  const parts = [summary, controls, runHead, body, foot, tree, background, approvals];
  const redraw = () => {
    frame ??= requestAnimationFrame(() => {
      frame = null;
      if (!top()) return;
      for (const part of parts) part.draw();
      view.draw();
    });
  };

  const hear = (events) => (events.forEach((event) => state.hear(event)), redraw());
  follow(id, signal, hear, (up) => ((connected = up), redraw()));
  const clock = setInterval(() => (signal.aborted ? clearInterval(clock) : redraw()), 500);

  const afterAction = (verb) => {
    if (verb === "delete") location.hash = route("sessions");
    session.archived = verb === "archive";
    redraw();
  };
  const tabs = choice("View", TABS, tab, (next) => ((tab = next), redraw()), "tabs");
  const page = h(
    ".session",
    h(
      "header.heading",
      h("a.icon-button", { href: route("sessions"), "aria-label": "All sessions" }, icon("back")),
      h(
        ".grow",
        h("h1.line", { title: session.title }, session.title || "Untitled"),
        summary.element,
      ),
      h(
        ".actions",
        controls.element,
        menu("Session actions", () => sessionActions(session, afterAction)),
      ),
    ),
    h(
      ".side",
      h("section.panel.tree", h("header", h("h2", "Agents")), tree.element),
      background.element,
    ),
    h("section.panel.run", runHead.element, tabs, body.element, approvals.element, foot.element),
  );
  // Choosing another run keeps the page, and so its connection.
  page.handles = (name, other, run) => {
    if (name !== "sessions" || other !== id || signal.aborted) return false;
    wanted = run;
    scrollTo(0, 0);
    if (tab === "timeline") tabs.querySelector("input").click();
    redraw();
    return true;
  };
  return page;
}
