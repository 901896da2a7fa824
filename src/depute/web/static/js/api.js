// The HTTP API, with this browser's token.

import { sleep } from "./dom.js";

const KEY = "depute-token";

/** The signed-in user, as GET /api/me gives them. */
export const me = {};
export const may = (permission) => me.can.includes(permission);
export const isSignedIn = () => Boolean(localStorage.getItem(KEY));

/** A path with its values escaped: path`agents/${name}`. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

async function request(method, url, { body, token, signal } = {}) {
  const headers = { authorization: `Bearer ${token ?? localStorage.getItem(KEY)}` };
  if (body) headers["content-type"] = "application/json";
  const options = { method, headers, signal, body: JSON.stringify(body) };
  const response = await fetch(`/api/${url}`, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401 && !token) forget();
  const problem = await response.json().catch(() => ({ detail: response.statusText }));
  throw Object.assign(new Error(problem.detail), { status: response.status });
}

export async function api(method, url, body) {
  const response = await request(method, url, { body });
  return response.status === 204 ? null : response.json();
}

export const get = (url) => api("GET", url);

/** Every page of a list, from an offset. */
export async function getAll(url, key, offset = 0) {
  const page = await get(`${url}?limit=1000&offset=${offset}`);
  if (page.next !== null) page[key].push(...(await getAll(url, key, page.next))[key]);
  return page;
}

export async function signIn(token) {
  const response = await request("POST", "login", { token });
  localStorage.setItem(KEY, (await response.json()).token);
}

export const signOut = () => api("DELETE", "login").then(forget);

function forget() {
  localStorage.removeItem(KEY);
  location.reload();
}

/** A session's events, in batches, with none lost or repeated across a reconnect. */
export async function follow(session, signal, onEvents, onConnection) {
  let after = 0;
  while (!signal.aborted) {
    try {
      const url = path`runs/${session}/events?follow=true&after=${after}`;
      const { body } = await request("GET", url, { signal });
      const reader = body.pipeThrough(new TextDecoderStream()).getReader();
      onConnection(true);
      for (let rest = "", chunk; !(chunk = await reader.read()).done;) {
        const lines = (rest + chunk.value).split("\n");
        rest = lines.pop();
        const data = lines.filter((line) => line.startsWith("data: "));
        const events = data.map((line) => JSON.parse(line.slice(6)));
        after = events.findLast((event) => event.seq)?.seq ?? after;
        onEvents(events);
      }
    } catch (error) {
      if (error.status === 404) throw error;
    }
    if (!signal.aborted) onConnection(false);
    await sleep(1000);
  }
}
