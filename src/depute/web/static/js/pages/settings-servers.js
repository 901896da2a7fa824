// MCP servers, each with a test of whether it can be reached.

import { api, path } from "../api.js";
import { fill, h } from "../dom.js";
import { count, duration } from "../format.js";
import { badge, button, choice, field, notice, toggle } from "../widgets.js";
import { entriesPanel } from "./settings-entries.js";

const lines = (text) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
const spell = (table = {}, mark) =>
  Object.entries(table)
    .map((pair) => pair.join(mark))
    .join("\n");

function pairs(text, mark) {
  const pair = (line) => {
    const at = line.indexOf(mark);
    if (at < 1) throw new Error(`Write each line as NAME${mark}VALUE.`);
    return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
  };
  return text.trim() ? Object.fromEntries(lines(text).map(pair)) : null;
}

function form(server) {
  const area = (value) => h("textarea.mono", { rows: 2, value });
  const [command, url] = [server.command, server.url].map((value) => h("input.mono", { value }));
  const [args, env, headers] = [
    server.args?.join("\n"),
    spell(server.env, "="),
    spell(server.headers, ": "),
  ].map(area);
  const secret = "One on each line. Write ${NAME} to take a value from the server's environment.";
  const views = {
    command: [
      field("Command", command),
      field("Arguments", args, "One on each line."),
      field("Variables", env, secret),
    ],
    url: [field("URL", url), field("Headers", headers, secret)],
  };
  let kind = server.url ? "url" : "command";
  const body = h(".stack", views[kind]);
  const kinds = choice("Kind", { command: "Program", url: "HTTP" }, kind, (next) =>
    fill(body, views[(kind = next)]),
  );
  const read = () => {
    if (!{ command, url }[kind].value.trim()) throw new Error(`A server needs its ${kind}.`);
    const kept = { enabled: server.enabled, timeout: server.timeout };
    if (kind === "url")
      return { ...kept, url: url.value.trim(), headers: pairs(headers.value, ":") };
    return {
      ...kept,
      command: command.value.trim(),
      args: lines(args.value),
      env: pairs(env.value, "="),
    };
  };
  return { content: [kinds, body], read };
}

export function serversPanel(context) {
  function row(name, server) {
    const result = h(".result");
    const test = async () => {
      fill(result, badge("Testing…", "busy"));
      const found = await api("POST", path`settings/mcp/${name}/test`).catch((error) => ({
        error: error.message,
      }));
      const good = () =>
        `Reachable in ${duration(found.seconds)}, with ${count(found.tools.length, "tool")}.`;
      fill(
        result,
        found.ok
          ? notice("good", good(), h("small.line", found.tools.join(", ")))
          : notice("bad", found.error),
      );
    };
    const enable = (on) =>
      context.save("mcp", name, { ...server, enabled: (server.enabled = on) ? null : false });
    return {
      details: h("code", server.url ?? [server.command, ...(server.args ?? [])].join(" ")),
      controls: [
        button("Test", test, "small"),
        toggle(`Enable ${name}`, server.enabled !== false, enable),
      ],
      below: result,
    };
  }
  const text = "Programs and services whose tools agents can be granted.";
  return entriesPanel(context, {
    title: "MCP servers",
    text,
    noun: "server",
    section: "mcp",
    row,
    form,
  });
}
