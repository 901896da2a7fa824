// The calls that wait for a person. The oldest is shown.

import { api, may, path } from "../api.js";
import { fill, h } from "../dom.js";
import { button, notice } from "../widgets.js";
import { diffLines } from "./session-run.js";
import { linkTo } from "./session-tree.js";

// What a person approves must be shown whole, with nothing that hides or reorders text.
const HIDDEN = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\u2066-\u2069]/g;
const visible = (text = "") =>
  text.replaceAll("\r\n", "\n").replace(HIDDEN, (it) => `\\u{${it.codePointAt(0).toString(16)}}`);

const CUT = /^\[(\d+) characters cut(; .*)?\]$/gm;

function cutWarning(preview) {
  const missing = [...preview.matchAll(CUT)].reduce((sum, mark) => sum + Number(mark[1]), 0);
  const said = `NOT ALL SHOWN: ${missing.toLocaleString("en")} characters are cut.`;
  return missing > 0 && notice("bad", `${said} A yes approves them too.`);
}

export function approvalsView(state, session) {
  const element = h(".approvals");
  const more = h("small");
  let drawn;
  const draw = () => {
    const waiting = [...state.approvals.values()];
    more.textContent = waiting.length > 1 ? `${waiting.length - 1} more waiting` : "";
    if (drawn === (drawn = `${waiting[0]?.id} ${state.driver}`)) return;
    fill(element, waiting[0] && card(waiting[0], session, state.driver === "server", more));
  };
  return { element, draw };
}

function card(request, session, here, more) {
  const message = h("input.grow", {
    placeholder: "If you refuse, say why",
    "aria-label": "Reason",
  });
  const reply = (label, answer, kind) => {
    const body = () => ({ answer, message: message.value });
    return button(
      label,
      () => api("POST", path`sessions/${session}/approvals/${request.id}`, body()),
      kind,
    );
  };
  const allowed = request.contained || may("admin");
  const lasting = allowed && request.rules?.length > 0;
  const who = h(
    "a",
    { href: linkTo(request.run) },
    [...(request.ancestors ?? []), request.agent].join(" › "),
  );
  const answers = [
    message,
    reply("Refuse", "no"),
    lasting && may("admin") && reply("Always", "always"),
    lasting && reply("For this session", "session"),
    allowed && reply("Allow once", "once", "primary"),
  ];
  const preview = visible(request.preview);
  return h(
    "section.approval",
    { "aria-label": "Approval", role: "alertdialog" },
    h(
      ".between",
      h(
        "div",
        who,
        " asks to use ",
        h("strong", request.tool),
        " ",
        h("code", visible(request.summary)),
      ),
      more,
    ),
    preview &&
      h(
        "pre",
        { tabIndex: 0 },
        request.tool === "Bash" ? preview : diffLines(preview.trimEnd().split("\n")),
      ),
    h(
      "small",
      visible(request.reason),
      lasting && [" A lasting yes allows ", h("code", visible(request.rules.join(", ")))],
    ),
    cutWarning(preview),
    !allowed &&
      notice(
        "quiet",
        "This goes beyond an ordinary edit or a sandboxed command, so only an admin can allow it.",
      ),
    here ? h(".actions", answers) : h("small", "Answer it where the session is running."),
  );
}
