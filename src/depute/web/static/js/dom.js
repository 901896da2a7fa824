// Building elements. Strings always become text, never markup.

/** `h("a.button", {href, onclick}, "Text")`. Children that are false or null are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  fill(element, rest); // first, since a select's value needs its options
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined || value === null) continue;
    if (name === "style") Object.assign(element.style, value);
    else if (name.includes("-") || name === "list") element.setAttribute(name, value);
    else element[name] = value;
  }
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const rules = { createHTML: (html) => html };
const policy = window.trustedTypes?.createPolicy("markdown", rules) ?? rules;

/** Only for Markdown that the server has rendered. */
export function prose(html) {
  return h(".prose", { innerHTML: policy.createHTML(html) });
}

const ICONS = {
  sessions: "M4 5h16v11H10l-4 4v-4H4z",
  agents: "M9 3h6v6H9zM3 15h6v6H3zM15 15h6v6h-6zM12 9v3M6 15v-3h12v3",
  dashboard: "M5 20v-8M12 20V4M19 20V9",
  settings: "M4 7h9M19 7h1M4 17h1M11 17h9M16 4a3 3 0 1 0 .01 0M8 14a3 3 0 1 0 .01 0",
  search: "M11 4a7 7 0 1 0 .01 0M16 16l5 5",
  plus: "M12 5v14M5 12h14",
  more: "M5 11.3a.7 .7 0 1 0 .01 0M12 11.3a.7 .7 0 1 0 .01 0M19 11.3a.7 .7 0 1 0 .01 0",
  grip: "M9 6h.01M15 6h.01M9 12h.01M15 12h.01M9 18h.01M15 18h.01",
  check: "M5 12.5l4.5 4.5L19 7.5",
  cross: "M7 7l10 10M17 7L7 17",
  stop: "M7 7h10v10H7z",
  play: "M8 5l11 7-11 7z",
  send: "M12 19V5M6 11l6-6 6 6",
  back: "M14 6l-6 6 6 6",
  alert: "M12 4l9 16H3zM12 10v4M12 17v.01",
  lock: "M6 11h12v9H6zM8.5 11V8a3.5 3.5 0 0 1 7 0v3",
  inherit: "M7 4v7a4 4 0 0 0 4 4h8M15 11l4 4-4 4",
  none: "M12 4a8 8 0 1 0 .01 0M6.5 6.5l11 11",
  running: "M12 4a8 8 0 1 1-8 8",
};

export function icon(name) {
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const svg = make("svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon", `icon-${name}`);
  svg.appendChild(make("path")).setAttribute("d", ICONS[name]);
  return svg;
}

/** A link within the console. */
export const route = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Runs `work` one at a time. Calls that come meanwhile make it run once more. */
export function coalesce(work) {
  let [busy, again] = [false, false];
  return async () => {
    again = true;
    if (busy) return;
    busy = true;
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      busy = false;
    }
  };
}
