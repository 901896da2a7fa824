// A session's tree, folded from its events.

import { NO_USAGE, addUsage } from "../format.js";

export class SessionState {
  runs = new Map();
  approvals = new Map();
  driver = "server"; // or "other" for another process, or null for nobody
  draft = ""; // the top agent's reply, as far as it has streamed
  mode = null;
  #order = null;
  #latest = 0;

  /** Every run, each followed by its children. */
  get order() {
    const walk = (run) => [run, ...run.children.flatMap(walk)];
    return (this.#order ??= [...this.runs.values()].filter((run) => !run.parent).flatMap(walk));
  }

  statusOf(run) {
    if (run.status !== "running") return run.status;
    return !this.driver ? "interrupted" : run.asking ? "waiting" : "running";
  }

  endOf(run) {
    return run.finished ?? (this.driver ? Date.now() / 1000 : this.#latest);
  }

  hear(event) {
    if (event.type === "state") return this.#stand(event);
    if (event.type === "run_started") this.#start(event);
    const run = this.runs.get(event.run);
    if (!run) return;
    [run.seq, this.#latest] = [event.seq, event.at];
    switch (event.type) {
      case "session_opened":
        this.mode = event.mode;
        break;
      case "replied":
      case "spent":
        for (let each = run; each; each = each.parent) {
          each.usage = addUsage(each.usage, (event.reply ?? event).usage);
        }
        break;
      case "call_started":
        run.doing = `${event.tool} ${event.summary ?? ""}`;
        break;
      case "call_finished":
        Object.assign(run, { doing: "", calls: run.calls + 1 });
        break;
      case "approval_asked":
        this.approvals.set(event.id, event);
        run.asking += 1;
        break;
      case "approval_answered":
        this.#settle(event.id);
        break;
      case "prompted":
        run.prompted = true;
        if (event.child && this.runs.has(event.child)) this.runs.get(event.child).background = true;
        break;
      case "run_finished":
        Object.assign(run, { status: event.report.status, finished: event.at, doing: "" });
        Object.assign(run, { report: event.report, resumable: event.resumable });
    }
  }

  #stand({ driver, draft, waiting }) {
    Object.assign(this, { driver, draft });
    // A crash leaves requests that no event ever answers.
    const open = new Set(waiting ?? (driver ? this.approvals.keys() : []));
    for (const id of this.approvals.keys()) if (!open.has(id)) this.#settle(id);
  }

  #settle(id) {
    const request = this.approvals.get(id);
    if (this.approvals.delete(id)) this.runs.get(request.run).asking -= 1;
  }

  #start({ run: id, agent, spec, at }) {
    if (!this.runs.has(id)) {
      const parent = this.runs.get(spec.parent);
      const run = {
        id,
        agent,
        parent,
        children: [],
        level: parent ? parent.level + 1 : 0,
        started: at,
      };
      this.runs.set(id, Object.assign(run, { usage: NO_USAGE, calls: 0, asking: 0, doing: "" }));
      parent?.children.push(run);
      this.#order = null;
    }
    const { model, background, item, description } = spec;
    const fresh = { status: "running", finished: null, report: null, resumable: false };
    Object.assign(this.runs.get(id), { model, background, task: item ?? description, ...fresh });
  }
}
