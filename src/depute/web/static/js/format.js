// Numbers and times, worded as the command line words them.

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : "–");
export const words = (name) => name.replaceAll("_", " ");
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

export function short(value) {
  if (value < 1000) return String(value);
  return value < 999_950 ? `${(value / 1e3).toFixed(1)}k` : `${(value / 1e6).toFixed(1)}M`;
}

export function cost(usd) {
  if (usd === null) return "no price";
  if (usd > 0 && usd < 0.0001) return "<$0.0001";
  const digits = usd > 0 && usd < 0.1 ? 4 : 2;
  return `$${usd.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

export const NO_USAGE = { input_tokens: 0, cached_tokens: 0, output_tokens: 0, usd: null };

export function addUsage(a, b = NO_USAGE) {
  return {
    input_tokens: a.input_tokens + b.input_tokens,
    cached_tokens: a.cached_tokens + b.cached_tokens,
    output_tokens: a.output_tokens + b.output_tokens,
    usd: b.usd === null ? a.usd : (a.usd ?? 0) + b.usd,
  };
}

export function usage({ input_tokens, output_tokens, usd }) {
  return dotted(`${short(input_tokens + output_tokens)} tokens`, usd !== null && cost(usd));
}

export function duration(seconds) {
  if (seconds < 9.95) return `${Math.max(seconds, 0).toFixed(1)}s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  const two = (value) => String(value % 60).padStart(2, "0");
  if (minutes < 60) return minutes ? `${minutes}m ${two(whole)}s` : `${whole}s`;
  return `${Math.floor(minutes / 60)}h ${two(minutes)}m`;
}

export function ago(at) {
  const minutes = Math.floor((Date.now() / 1000 - at) / 60);
  if (minutes < 60) return minutes < 1 ? "just now" : `${minutes} min ago`;
  if (minutes < 1440) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(at * 1000).toLocaleDateString("en", { month: "short", day: "numeric" });
}

export function day(days) {
  const style = { month: "short", day: "numeric", timeZone: "UTC" };
  return new Date(days * 86_400_000).toLocaleDateString("en", style);
}

/** The colour of a run's status. */
export function tone(status) {
  const tones = { completed: "good", running: "busy", waiting: "warn" };
  return tones[status] ?? (["cancelled", "interrupted"].includes(status) ? "quiet" : "bad");
}

/** What a status shows when there is no room for its name. */
export function mark(status) {
  const marks = { good: "check", busy: "running", warn: "alert", quiet: "stop", bad: "cross" };
  return marks[tone(status)];
}
