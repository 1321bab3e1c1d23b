// The panels beside the timeline: bytes by host, the rules in force, and each sandbox's settings.

import { orderButton } from "./answers.js";
import { empty, go, h } from "./dom.js";
import { bytes, counted, minute, number } from "./format.js";
import { NO_FILTER, view } from "./view.js";

/** @import { Overview, Sandbox, Statement } from "./types.js" */

/** @param {Overview} overview */
export function hostsPanel({ hosts }) {
  if (hosts.length === 0)
    return empty("Nothing was sent", "Hosts are listed here by what they were sent, so an odd upload comes first.");
  const most = (/** @type {"sent" | "received"} */ way) => Math.max(1, ...hosts.map(([, sums]) => sums[way]));
  /** @type {(way: "sent" | "received", count: number) => Element} */
  const bar = (way, count) =>
    h(
      `div.bar.${way}`,
      {},
      h("span", {}, bytes(count)),
      h(
        "svg",
        { "aria-hidden": true },
        h("rect", { width: `${Math.max(1.5, (count / most(way)) * 100)}%`, height: "100%", rx: 2 }),
      ),
    );
  return [
    h("div.host.heading", {}, h("span", {}, "Host"), h("span", {}, "Sent"), h("span", {}, "Received")),
    hosts.map(([host, sums]) =>
      h(
        "div.host",
        { "data-key": host },
        h(
          "div",
          {},
          go(
            "button.link",
            { ...NO_FILTER, q: host, panel: "" },
            { title: "Show in the timeline" },
            host || "other hosts",
          ),
          h(
            "div.dim",
            {},
            counted(sums.allowed, "request"),
            sums.sent > 1e6 && sums.sent > 4 * sums.received && h("span.tag.warn", {}, "mostly upload"),
          ),
        ),
        bar("sent", sums.sent),
        bar("received", sums.received),
      ),
    ),
  ];
}

/**
 * The sandbox whose rules are shown.
 * @param {Sandbox[]} sandboxes
 */
export function ruledSandbox(sandboxes) {
  const known = sandboxes.filter((own) => own.mode);
  return known.find((own) => own.id === (view.sandbox || view.rules)) ?? (view.sandbox ? undefined : known[0]);
}

/** @param {Overview} overview */
export function rulesPanel({ sandboxes, rules, rule_count }) {
  const sandbox = ruledSandbox(sandboxes);
  if (!sandbox)
    return empty(
      "No sandbox",
      "Rules belong to a project. ",
      h("code", {}, "corral rules"),
      " shows them in any folder.",
    );
  const known = view.sandbox ? [] : sandboxes.filter((own) => own.mode);
  return [
    known.length > 1 &&
      h(
        "div.choices",
        {},
        known.map((own) => go("button.chip", { rules: own.id }, { "aria-pressed": own === sandbox }, own.name)),
      ),
    rules.map((statement) => ruleRow(sandbox.id, statement)),
    h(
      "p.note",
      {},
      rule_count > rules.length && `${number(rule_count - rules.length)} more are in force. `,
      "Deny wins. Add a rule with ",
      h("code", {}, "corral allow"),
      ".",
    ),
  ];
}

/**
 * @param {string} sandbox
 * @param {Statement} statement
 */
function ruleRow(sandbox, statement) {
  const { effect, rule, origin, until, hits, about, members } = statement;
  const notes = [
    origin,
    statement.tunnel && "tunnel",
    statement.private && "private",
    until && `until ${minute(until)}`,
  ];
  const isOwn = origin === "project" || origin === "global";
  return h(
    "div.statement",
    { "data-key": [sandbox, effect, rule, origin, until].join(), "data-guard": true },
    h(`span.tag.${effect}`, {}, effect),
    h(
      "div",
      {},
      h("code", {}, rule),
      h("span.origin", {}, notes.filter(Boolean).join(" · ")),
      about &&
        h(
          "details",
          {},
          h("summary.dim", {}, about),
          members?.map((member) => h("code.line.dim", { title: member }, member)),
        ),
    ),
    go(
      hits ? "button.link.hits" : "button.link.hits.dim",
      { ...NO_FILTER, q: `${rule} (${origin})`, panel: "" },
      {},
      counted(hits, "hit"),
    ),
    isOwn
      ? orderButton(
          "button.quiet",
          { sandbox, action: "remove", rule, effect, until, global: origin === "global" },
          "×",
          `Remove ${rule}`,
        )
      : h("span"),
  );
}

/**
 * @param {string} name
 * @param {boolean} isAttached
 */
export const layerChip = (name, isAttached) =>
  h(
    isAttached ? "span.chip.good" : "span.chip.bad",
    { title: "As read back from the kernel" },
    h("i.dot"),
    name,
    !isAttached && " not attached",
  );

/** @param {Overview} overview */
export function sandboxesPanel({ sandboxes }) {
  const shown = sandboxes.filter((own) => own.mode && (!view.sandbox || own.id === view.sandbox));
  return shown.length
    ? shown.map(sandboxCard)
    : empty("No sandbox", h("code", {}, "corral dev"), " makes one for the folder that it is run in.");
}

/** @param {Sandbox} sandbox */
function sandboxCard({ id, name, layers, mode, capture }) {
  /** @type {(action: string, current: unknown, choices: string[]) => Element} */
  const choose = (action, current, choices) =>
    h(
      "div.segments",
      { role: "group", "aria-label": action },
      choices.map((choice) =>
        h(
          "button",
          {
            "aria-pressed": choice === current,
            "data-order": JSON.stringify({ sandbox: id, action, [action]: choice }),
          },
          choice,
        ),
      ),
    );
  return h(
    "article.card",
    { "data-key": id, "data-guard": true },
    h(
      "div.title",
      {},
      h("b", { title: id }, name),
      h(layers ? "span.tag.allow" : "span.tag", {}, layers ? "running" : "stopped"),
    ),
    h(
      "dl.settings",
      {},
      layers && [
        h("dt", {}, "Kernel"),
        h("dd", {}, layerChip("eBPF", layers.ebpf), layerChip("nftables", layers.nftables)),
      ],
      h("dt", {}, "Mode"),
      h("dd", {}, choose("mode", mode, ["enforce", "ask", "learn"])),
      h("dt", {}, "Capture"),
      h(
        "dd",
        {},
        choose("capture", capture, ["none", "minimal", "all"]),
        Array.isArray(capture) && h("span.dim", {}, `custom: ${capture.join(", ")}`),
      ),
    ),
  );
}
