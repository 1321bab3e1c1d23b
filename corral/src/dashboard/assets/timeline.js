// The list of look-ups, connections and requests, newest first.

import { get } from "./api.js";
import { arrange, byId, empty, go, h, segments, update } from "./dom.js";
import { bytes, clock, destination, duration, kind, minute, number, sandboxName } from "./format.js";
import { isFiltered, NO_FILTER, searched, view } from "./view.js";

/** @import { Entry, Page } from "./types.js" */

const MOST_ROWS = 3000;
/** Beyond these, rows that nobody has scrolled to are let go. */
const KEPT_ROWS = 200;

/** @type {Page & { search: string | null, paused: boolean, behind: boolean }} */
export const timeline = {
  entries: [],
  next: null,
  newest: 0,
  under_way: [],
  search: null,
  paused: false,
  behind: false,
};
/** @type {Map<string, Element>} */
let built = new Map();
let loadingOlder = false;

export async function refreshTimeline() {
  const wanted = JSON.stringify(searched());
  if (timeline.paused && wanted === timeline.search) return;
  /** @type {Page} */
  const page = await get("timeline", searched());
  if (wanted !== JSON.stringify(searched())) return;
  const { next } = page;
  if (wanted !== timeline.search) {
    byId("grid").scrollTop = 0;
  } else if (next !== null) {
    const isReading = byId("grid").scrollTop > 0;
    const joins = timeline.newest + 1 >= next && timeline.entries.length < MOST_ROWS;
    // What the user has scrolled to stays, even in a flood.
    timeline.behind = isReading && !joins;
    if (timeline.behind) return;
    if (joins && (isReading || timeline.entries.length <= KEPT_ROWS)) {
      page.entries.push(...timeline.entries.filter((entry) => entry.id < next));
      page.next = timeline.next && Math.min(timeline.next, next);
    }
  }
  Object.assign(timeline, page, { search: wanted, behind: false });
}

/** Returns whether there is more to show. */
export async function loadOlder() {
  const { scrollHeight, scrollTop, clientHeight } = byId("grid");
  const { next, search: asked } = timeline;
  const isNearEnd = clientHeight > 0 && scrollHeight - scrollTop < 2 * clientHeight;
  if (loadingOlder || !isNearEnd || next === null || timeline.entries.length >= MOST_ROWS) return false;
  loadingOlder = true;
  try {
    /** @type {Page} */
    const page = await get("timeline", { ...JSON.parse(asked ?? "{}"), before: next });
    if (timeline.search === asked && timeline.next === next) {
      timeline.entries.push(...page.entries);
      timeline.next = page.next;
    }
    return true;
  } finally {
    loadingOlder = false;
  }
}

/** @param {boolean} withSandbox */
export function renderTimeline(withSandbox, mostRows = Infinity) {
  const shown = [...(isFiltered() ? [] : timeline.under_way), ...timeline.entries].slice(0, mostRows);
  const old = built;
  built = new Map();
  for (const entry of shown) {
    const key = [
      entry.id,
      entry.count,
      entry.sent,
      entry.received,
      entry.milliseconds,
      entry.captured,
      withSandbox,
    ].join();
    const element = old.get(key) ?? row(entry, withSandbox);
    element.ariaSelected = String(String(entry.id) === view.entry);
    built.set(key, element);
  }
  arrange(byId("rows"), [...built.values()]);
  byId("grid").setAttribute("aria-activedescendant", view.entry && `entry-${view.entry}`);
  byId("grid").ariaBusy = String(timeline.search !== JSON.stringify(searched()));
  update(byId("after-rows"), ending(shown.length));
  update(
    byId("filters"),
    view.from &&
      go(
        "button.chip.on",
        { from: "", to: "" },
        { title: "Show all times" },
        `${[view.from, view.to]
          .map(Number)
          .map(+view.to - +view.from < 60_000 ? clock : minute)
          .join(" – ")}  ×`,
      ),
    segments("Verdict", "verdict", view.verdict, [
      ["", "All"],
      ["allowed", "Allowed"],
      ["blocked", "Blocked"],
    ]),
    segments("Kind", "layers", view.layers, [
      ["", "Any"],
      ["proxy", "Requests"],
      ["dns", "Look-ups"],
      ["ebpf,nftables", "Kernel"],
    ]),
    h("button.pause", { "data-do": "pause", "aria-pressed": timeline.paused }, timeline.paused ? "Resume" : "Pause"),
  );
}

/** @param {number} rows */
function ending(rows) {
  if (timeline.search === null) return null;
  if (timeline.next !== null) {
    return h("p.note", {}, rows < MOST_ROWS ? "Searching older entries…" : "Narrow the filter to see older entries.");
  }
  if (rows > 0) return null;
  if (isFiltered()) return empty("Nothing matches", go("button", NO_FILTER, {}, "Clear the filter"));
  return empty(
    "No traffic yet",
    "Run ",
    h("code", {}, "corral dev"),
    " in a project. All that its agent looks up or connects to appears here.",
  );
}

/**
 * @param {Entry} entry
 * @param {boolean} withSandbox
 */
function row(entry, withSandbox) {
  /** @type {(name: string, title: string | null, ...children: import("./types.js").Child[]) => Element} */
  const cell = (name, title, ...children) => h(`span.${name}`, { role: "gridcell", title }, children);
  const isUnderWay = entry.id < 0;
  const tone = entry.reason.startsWith("learn mode") ? "learned" : entry.verdict;
  const target = destination(entry);
  return h(
    `div.row.${tone}.${entry.layer}`,
    { role: "row", id: `entry-${entry.id}`, "data-view": !isUnderWay && JSON.stringify({ entry: String(entry.id) }) },
    cell("time", entry.time, clock(entry.time)),
    cell("verdict", `${entry.verdict} by ${entry.layer}`, h("i.dot"), h("span", {}, tone)),
    cell(
      "process",
      entry.command,
      entry.process || "–",
      withSandbox && h("span.dim", {}, ` ${sandboxName(entry.sandbox)}`),
    ),
    cell(
      "target",
      target + (entry.path ?? ""),
      h("span.kind", {}, kind(entry)),
      h("span.url", {}, h("b", {}, target), h("span.dim", {}, entry.path ?? (target ? "" : entry.reason))),
      entry.count > 1 && h("span.count", {}, `×${number(entry.count)}`),
      entry.captured && h("i.captured", { title: "Headers and bodies were captured" }),
    ),
    cell(
      (entry.status ?? 0) >= 400 ? "status.bad" : "status",
      null,
      isUnderWay ? h("i.spinner", { title: "Under way" }) : entry.status,
    ),
    cell(
      "rule",
      entry.reason,
      h("span.url", {}, entry.reason),
      entry.credential && h("span.credential", { title: entry.credential }, entry.credential),
    ),
    cell(entry.sent >= 1e6 ? "sent.large" : "sent", null, entry.sent > 0 && bytes(entry.sent)),
    cell("received", null, entry.received > 0 && bytes(entry.received)),
    cell("took", null, entry.milliseconds !== null && duration(entry.milliseconds)),
  );
}
