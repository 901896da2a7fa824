// Views of one run: its transcript, its receipt and its diff.

import { get, getAll, path } from "../api.js";
import { coalesce, fill, h, icon, prose } from "../dom.js";
import { count, number, percent } from "../format.js";
import { badge, empty, notice } from "../widgets.js";

const MAX_LINES = 5000; // of a diff, beyond which a page grows slow

/** A view that loads again when `version()` changes. */
function loading(element, version, load) {
  let seen;
  const reload = coalesce(() => load().catch(() => (seen = undefined)));
  return { element, draw: () => seen !== (seen = version()) && reload() };
}

export function transcriptView(state, run) {
  const steps = h(".steps");
  const tail = h("div");
  const element = h(
    ".transcript",
    { tabIndex: 0, role: "log", "aria-label": "Transcript" },
    steps,
    tail,
  );
  let settled = 0; // steps before this one no longer change
  let draft = "";

  function keepingTheEnd(change) {
    const atEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 60;
    change();
    if (atEnd) element.scrollTop = element.scrollHeight;
  }

  function drawTail() {
    draft = run.parent ? "" : state.draft;
    const idle = !steps.children.length && run.children.length > 0;
    fill(
      tail,
      draft && h(".prose.plain", draft),
      run.report?.error && notice("warn", run.report.error),
      idle && empty("This session only dispatched subagents", "Choose one in the tree."),
    );
  }

  const view = loading(
    element,
    () => run.seq,
    async () => {
      const { entries } = await getAll(path`runs/${run.id}/transcript`, "entries", settled);
      keepingTheEnd(() => {
        entries.forEach((entry, at) => {
          const [old, key] = [steps.children[settled + at], JSON.stringify(entry)];
          if (old?.key === key) return;
          const fresh = Object.assign(step(entry), { key, open: old?.open });
          old ? old.replaceWith(fresh) : steps.append(fresh);
        });
        drawTail();
      });
      const open = entries.findIndex(({ step }) => step.kind === "call" && step.text === undefined);
      settled += open < 0 ? entries.length : open;
    },
  );
  const draw = () => {
    if (state.draft && !run.parent && draft !== state.draft) keepingTheEnd(drawTail);
    view.draw();
  };
  return { element, draw };
}

function step({ step, html }) {
  const folded = (mark, title, summary, ...texts) =>
    h(
      `details.step.${step.failed ? "failed" : ""}`,
      h("summary", mark && icon(mark), h("strong", title), h("span.line", summary)),
      texts.map((text) => text && h("pre", text)),
    );
  const mark = step.text === undefined ? "more" : step.failed ? "cross" : "check";
  switch (step.kind) {
    case "prompt":
      if (step.origin === "child") return folded("inherit", "Report", "from a subagent", step.text);
      return h(
        ".prompt",
        step.origin !== "user" && h("small", `From the ${step.origin}`),
        step.text,
      );
    case "reply":
      return html ? prose(html) : h(".prose.plain", step.text);
    case "thinking":
      return folded(null, "Thinking", step.text.slice(0, 200), step.text);
    case "note":
      return h("small.note", step.text);
    default:
      return folded(mark, step.tool ?? "Check", step.summary, step.arguments, step.text);
  }
}

export function receiptView(state, run) {
  const element = h(".receipt", { tabIndex: 0 });
  return loading(
    element,
    () => run.seq,
    async () => {
      const report = await get(path`runs/${run.id}?children=false`);
      const others = run.children.length > 0 && " Its subagents have receipts of their own.";
      fill(element, h("small", "Recorded by depute, not by the model.", others), receipt(report));
    },
  );
}

function receipt({ receipt, usage, turns, model, output }) {
  const row = (label, items, show = (it) => h("code", it)) =>
    items.length > 0 && [
      h("dt", label),
      h(
        "dd.lines",
        items.map((it) => h("div", show(it))),
      ),
    ];
  const ran = ({ command, exit_code: code }) => [
    h("code", command),
    code === null ? badge("outcome unknown", "warn") : badge(`exit ${code}`, code ? "bad" : "good"),
  ];
  const cited = ({ path, line, status }) => [
    h("code", `${path}:${line}`),
    badge(status, { seen: "good", unseen: "warn", missing: "bad" }[status]),
  ];
  const cached = percent(usage.cached_tokens, usage.input_tokens);
  const tokens = `${number(usage.input_tokens)} in (${cached} cached), ${number(usage.output_tokens)} out`;
  const merge =
    receipt.merge &&
    [receipt.merge.status, receipt.merge.ref, ...receipt.merge.conflicts].join(" ");
  return h(
    "dl.facts",
    row("Work", [`${count(turns, "turn")}, ${count(receipt.tool_calls, "tool call")}`], String),
    row("Model", [model]),
    row("Tokens", [tokens], String),
    row("Denied", receipt.denied, (it) => [badge(it.tool, "bad"), it.reason]),
    row("Changed", receipt.files_changed) || row("Changed", ["No files"], String),
    row("Maybe changed", receipt.files_uncertain),
    row("Ran", receipt.commands, ran),
    row("Checked", receipt.checks, ran),
    row("Cited", receipt.citations, cited),
    row("Read", receipt.files_read),
    row("Merge", merge ? [merge] : [], String),
    row(
      "Notes",
      [...receipt.notes, ...(receipt.untrusted ? ["It read untrusted text."] : [])],
      String,
    ),
    row("Output", output === null ? [] : [output], (it) => h("pre", JSON.stringify(it, null, 2))),
  );
}

export function diffView(state, run) {
  const element = h(".diff", { tabIndex: 0 });
  return loading(
    element,
    () => `${run.calls} ${run.status}`,
    async () => {
      const { patch, uncertain } = await get(path`runs/${run.id}/diff`);
      const lines = patch.split("\n");
      const files = lines
        .slice(0, MAX_LINES)
        .join("\n")
        .split(/^diff --git /m)
        .slice(1);
      fill(
        element,
        uncertain.length > 0 &&
          notice("warn", `Another writer may have changed: ${uncertain.join(", ")}`),
        patch ? files.map(fileDiff) : empty("No changes"),
        lines.length > MAX_LINES &&
          notice("warn", "There is more. See ", h("code", `depute diff ${run.id}`)),
      );
    },
  );
}

function fileDiff(text) {
  const [head, ...lines] = text.replace(/\n$/, "").split("\n");
  const first = lines.findIndex((line) => line.startsWith("@@"));
  const body = diffLines(lines.slice(Math.max(first, 0)));
  return h("section.file", h("h3", head.replace(/^.* "?b\/|"$/g, "")), h("pre", body));
}

export function diffLines(lines) {
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  const isHeader = (at) => /^--- .*\n\+\+\+ .*(\n@@|$)/.test(lines.slice(at, at + 3).join("\n"));
  const kind = (line, at) => (isHeader(at) || (at && isHeader(at - 1)) ? "hunk" : kinds[line[0]]);
  return lines.map((line, at) => h(`.diff-line.${kind(line, at) ?? ""}`, line));
}
