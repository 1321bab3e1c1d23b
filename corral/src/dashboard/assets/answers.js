// What waits for the user's word: held connections and blocked attempts.

import { empty, go, h } from "./dom.js";
import { clock, counted, destination, kind, number, sandboxName } from "./format.js";
import { NO_FILTER } from "./view.js";

/** @import { Attempts, Order, Overview, Question } from "./types.js" */

/**
 * When each group was first seen, so that the list does not reorder itself.
 * @type {Map<string, number>}
 */
let ranks = new Map();
let ranked = 0;

/**
 * @param {string} selector
 * @param {Order} order
 * @param {string} label
 * @param {string} [title]
 */
export function orderButton(selector, order, label, title) {
  return h(selector, { "data-order": JSON.stringify(order), title }, label);
}

/**
 * @param {string} sandbox
 * @param {string} rule
 * @param {boolean} isPrivate
 */
function buttons(sandbox, rule, isPrivate) {
  const order = (/** @type {string} */ answer) => ({ sandbox, action: "answer", rule, private: isPrivate, answer });
  return [
    orderButton("button.primary", order("briefly"), "Allow 10 min", `Allow ${rule} for ten minutes`),
    orderButton("button", order("project"), "This project", `Allow ${rule} for this project`),
    orderButton("button", order("everywhere"), "Everywhere", `Allow ${rule} for every project`),
    orderButton("button.danger", order("deny"), "Deny", `Deny ${rule} for this project`),
  ];
}

/** @param {Question} question */
export function questionCard({ sandbox, rule, host, port, process, command, attempts, until }) {
  const seconds = Math.max(0, Math.round((Date.parse(until) - Date.now()) / 1000));
  return h(
    "div.banner.question",
    { "data-key": `${sandbox} ${rule}`, "data-guard": true },
    h(
      "div.what",
      {},
      h(
        "div",
        {},
        h("b", {}, process || "A process"),
        ` in ${sandboxName(sandbox)} wants `,
        h("b", {}, `${host}:${port}`),
        h("span.dim", { "aria-hidden": true }, `  ${counted(attempts, "attempt")} · refused in ${seconds} s`),
      ),
      h("code.line", { title: command }, command),
    ),
    h(
      "div.buttons",
      {},
      buttons(sandbox, rule, false),
      orderButton("button", { sandbox, action: "dismiss", rule }, "Not now"),
    ),
  );
}

/** @param {Attempts} attempts */
const keyOf = ({ entry }) => JSON.stringify([entry.sandbox, entry.host, entry.port, entry.process, entry.remedy]);

/**
 * @param {Overview} overview
 * @param {boolean} withSandbox
 */
export function blockedPanel({ blocked }, withSandbox, mostCards = Infinity) {
  if (blocked.groups.length === 0) {
    return empty("Nothing was blocked", "A blocked attempt appears here with its command, and one click allows it.");
  }
  ranks = new Map(
    blocked.groups
      .toReversed()
      .map(keyOf)
      .map((key) => [key, ranks.get(key) ?? ranked++]),
  );
  const rank = (/** @type {Attempts} */ group) => ranks.get(keyOf(group)) ?? 0;
  return [
    blocked.groups
      .toSorted((a, b) => rank(b) - rank(a))
      .slice(0, mostCards)
      .map((group) => card(group, withSandbox)),
    blocked.more && h("p.note", {}, "These count only the latest attempts. The timeline has the rest."),
  ];
}

/**
 * @param {Attempts} attempts
 * @param {boolean} withSandbox
 */
function card(attempts, withSandbox) {
  const { entry, count, commands, rule, settled } = attempts;
  const isOpen = rule !== null && !settled;
  const target = destination(entry) || entry.protocol;
  return h(
    settled ? "article.card.settled" : "article.card",
    { "data-key": keyOf(attempts), "data-guard": true },
    h(
      "div.title",
      {},
      go(
        "button.link",
        { ...NO_FILTER, q: entry.host, verdict: "blocked", panel: "" },
        { title: "Show in the timeline" },
        target,
      ),
      settled && h(`span.tag.${settled}`, {}, settled === "allow" ? "now allowed" : "denied"),
      h("span.count", {}, `×${number(count)}`),
    ),
    commands.length
      ? commands.map((command) => h("code.line", { title: command }, command))
      : h("code.line", {}, entry.process || "unknown process"),
    h(
      "p.dim",
      {},
      [clock(entry.last_time), withSandbox && sandboxName(entry.sandbox), kind(entry), entry.reason]
        .filter(Boolean)
        .join(" · "),
    ),
    isOpen &&
      (rule !== target || attempts.private) &&
      h("p.dim", {}, "Rule: ", h("code", {}, rule, attempts.private && " --private")),
    isOpen && h("div.buttons", {}, buttons(entry.sandbox, rule, attempts.private)),
    !rule && !settled && entry.remedy && h("p.dim", {}, "To allow it: ", h("code", {}, entry.remedy)),
  );
}
