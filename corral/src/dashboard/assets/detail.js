// One entry, with its captured request and response.

import { get, Refused } from "./api.js";
import { body } from "./body.js";
import { byId, empty, go, h, update } from "./dom.js";
import { bytes, clock, destination, duration, kind, number } from "./format.js";
import { view } from "./view.js";

/** @import { Child, Detail, Entry, Exchange } from "./types.js" */

/** @type {Detail | null} */
let detail = null;
/** @type {{ id: number, exchange: Exchange } | null} */
let capture = null;
let chosenCapture = 0;
let fault = "";
let rendered = "";

/** @param {number} id */
export function chooseCapture(id) {
  chosenCapture = id;
}

export async function refreshDetail() {
  const id = view.entry;
  if (!id) return;
  try {
    /** @type {Detail} */
    const fresh = await get("entry", { id });
    const wanted = (fresh.captures.find(([own]) => own === chosenCapture) ?? fresh.captures[0])?.[0];
    if (wanted !== capture?.id)
      capture = wanted ? { id: wanted, exchange: await get("capture", { id: wanted }) } : null;
    [detail, chosenCapture, fault] = [fresh, wanted ?? 0, ""];
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    [detail, capture, fault] = [null, null, error.message];
  }
}

export function renderDetail() {
  // A body can be large, so it is built only when it changes.
  const state = JSON.stringify([view.entry, view.tab, detail, capture?.id, fault]);
  if (state === rendered || !view.entry) return;
  rendered = state;
  const close = go("button.quiet", { entry: "" }, { "aria-label": "Close", title: "Close (Esc)" }, "×");
  const tabs = ["summary", "request", "response"].map((tab) =>
    go("button", { tab }, { "aria-current": tab === view.tab }, tab),
  );
  const entry = detail?.entry;
  update(
    byId("detail"),
    h("nav.tabs", {}, tabs, close),
    entry && h("h2", {}, h("span.kind", {}, kind(entry)), destination(entry), h("span.dim", {}, entry.path)),
    h(
      "div.scroll",
      { "data-key": `${entry?.id} ${view.tab} ${capture?.id}` },
      detail ? content(detail) : fault && empty("Not found", fault),
    ),
  );
}

/** @param {[string, Child][]} pairs */
const facts = (pairs) =>
  h(
    "dl.facts",
    {},
    pairs.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]),
  );

/** @param {Detail} detail */
function content({ entry, captures }) {
  if (view.tab !== "request" && view.tab !== "response") return summary(entry);
  if (!capture) return notCaptured(entry);
  const { id, exchange } = capture;
  const message = exchange[view.tab];
  const options = captures.map(([own, time], place) =>
    h("option", { value: own, selected: own === id }, `Repeat ${number(entry.count - place)} at ${clock(time)}`),
  );
  return [
    captures.length > 1 && h("select", { id: "repeat", "aria-label": "Repeat" }, options),
    view.tab === "request"
      ? h("pre.first", {}, `${exchange.method} ${exchange.url} ${exchange.version}`)
      : h(
          "pre.first",
          {},
          exchange.status ? `${exchange.status}, after ${duration(exchange.wait)}` : "No response came.",
        ),
    h(
      "details",
      { open: true },
      h("summary", {}, `Headers (${message.headers.length})`),
      h(
        "div.headers",
        {},
        facts(
          message.headers.map(([name, value]) => [name, h(value === "[redacted]" ? "span.tag" : "span", {}, value)]),
        ),
      ),
    ),
    h("details", { open: true }, h("summary", {}, `Body (${bytes(message.size)})`), body(message)),
  ];
}

/** @param {Entry} entry */
function notCaptured({ method, captured }) {
  if (!method) return empty("Not a web request", "Only inspected requests have headers and bodies.");
  if (captured)
    return empty(
      "Not here",
      "A capture appears once its response has ended, and goes when it is too old or the store is full.",
    );
  return empty(
    "Not captured",
    "To record such requests, run ",
    h("code", {}, "corral capture all"),
    " or choose a preset under Sandboxes.",
  );
}

/** @param {Entry} entry */
function summary(entry) {
  const time = (/** @type {string} */ when) => new Date(when).toLocaleString();
  return facts([
    [
      "Verdict",
      [h(`span.tag.${entry.verdict === "allowed" ? "allow" : "deny"}`, {}, entry.verdict), ` by ${entry.layer}`],
    ],
    [entry.verdict === "allowed" ? "Rule" : "Reason", entry.reason],
    ["To allow it", entry.remedy && h("code", {}, entry.remedy)],
    ["Credential", entry.credential && h("span.credential", {}, entry.credential)],
    ["Destination", entry.host && `${entry.host}, ${entry.protocol} port ${entry.port}`],
    ["Status", entry.status],
    ["Process", entry.process && `${entry.process}${entry.pid ? ` (pid ${entry.pid})` : ""}`],
    ["Command", entry.command && h("code", {}, entry.command)],
    ["Sandbox", entry.sandbox],
    ["Time", time(entry.time)],
    ["Repeats", entry.count > 1 && `${number(entry.count)}, until ${time(entry.last_time)}`],
    ["Sent", entry.sent > 0 && bytes(entry.sent)],
    ["Received", entry.received > 0 && bytes(entry.received)],
    [entry.count > 1 ? "Longest" : "Took", entry.milliseconds !== null && duration(entry.milliseconds)],
  ]);
}
