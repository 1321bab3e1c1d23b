// Allowed and blocked traffic over time. A click on a bar filters the timeline to its period.

import { byId, go, h, segments, update } from "./dom.js";
import { bytes, clock, day, minute, number } from "./format.js";
import { view } from "./view.js";

/** @import { Overview, Sums } from "./types.js" */

/** @param {Overview} overview */
export function renderChart({ periods, start, step }) {
  const total = (/** @type {keyof Sums} */ field) => periods.reduce((sum, period) => sum + period[field], 0);
  const tallest = Math.max(4, ...periods.map((period) => period.allowed + period.blocked));
  // Even one block must be seen.
  const height = (/** @type {number} */ count) => count && Math.max(3, (count / tallest) * 94);
  const time = (/** @type {number} */ place) => (start + place * step) * 1000;
  const bars = periods.map((period, place) => {
    const [allowed, blocked] = [height(period.allowed), height(period.blocked)];
    const from = String(time(place));
    const isChosen = view.from === from;
    return go(
      isChosen ? "g.chosen" : "g",
      isChosen ? { from: "", to: "" } : { from, to: String(time(place + 1)) },
      {},
      h(
        "title",
        {},
        `${(step < 60 ? clock : minute)(time(place))}: ${number(period.allowed)} allowed, ${number(period.blocked)} blocked, ${bytes(period.sent)} sent, ${bytes(period.received)} received`,
      ),
      h("rect.slot", { x: place, width: 1, y: 0, height: 100 }),
      h("rect.allowed", { x: place + 0.12, width: 0.76, y: 100 - allowed, height: allowed }),
      h("rect.blocked", { x: place + 0.12, width: 0.76, y: 100 - allowed - blocked, height: blocked }),
    );
  });
  const label = (/** @type {number} */ part) =>
    (step > 900 ? day : step < 60 ? clock : minute)(time(periods.length * part));
  /** @type {(name: string, value: string) => Element} */
  const figure = (name, value) => h(`div.figure.${name}`, {}, h("b", {}, value), h("span", {}, name));
  update(
    byId("chart"),
    h(
      "div.figures",
      {},
      figure("allowed", number(total("allowed"))),
      figure("blocked", number(total("blocked"))),
      figure("sent", bytes(total("sent"))),
      figure("received", bytes(total("received"))),
    ),
    h(
      "div.plot",
      {},
      h(
        "svg",
        {
          viewBox: `0 0 ${periods.length} 100`,
          preserveAspectRatio: "none",
          role: "img",
          "aria-label": "Allowed and blocked traffic",
        },
        bars,
      ),
      h(
        "div.axis",
        {},
        [0, 0.25, 0.5, 0.75].map((part) => h("span", {}, label(part))),
        h("span", {}, "now"),
      ),
    ),
    segments("Range", "range", view.range, [
      ["minutes", "5 min"],
      ["hour", "1 h"],
      ["day", "24 h"],
      ["week", "7 d"],
      ["month", "30 d"],
    ]),
  );
}

/**
 * The period of the next bar that has traffic, before or after the chosen one.
 * @param {Overview} overview
 * @param {number} way -1 or 1.
 */
export function nextBar({ periods, start, step }, way) {
  const times = periods.flatMap((own, place) => (own.allowed + own.blocked ? [(start + place * step) * 1000] : []));
  const chosen = Number(view.from || Infinity);
  const from = way < 0 ? times.findLast((time) => time < chosen) : times.find((time) => time > chosen);
  return from ? { from: String(from), to: String(from + step * 1000) } : { from: "", to: "" };
}
