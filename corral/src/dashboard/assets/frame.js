// All around the timeline: the header, banners, tabs, side panel and status bar.

import { blockedPanel, orderButton, questionCard } from "./answers.js";
import { byId, go, h, update } from "./dom.js";
import { counted, minute, number, sandboxName } from "./format.js";
import { hostsPanel, layerChip, rulesPanel, sandboxesPanel } from "./panels.js";
import { view } from "./view.js";

/** @import { Overview, Question, Sandbox } from "./types.js" */
/** @typedef {"connecting" | "live" | "offline" | "locked"} Link */

export const PANELS = ["blocked", "hosts", "rules", "sandboxes"];
const MOST_QUESTIONS = 3;

/** @param {Sandbox[]} sandboxes */
const inView = (sandboxes) => sandboxes.filter((own) => !view.sandbox || own.id === view.sandbox);

/**
 * @param {Link} link
 * @param {Question[]} questions
 * @param {Sandbox[]} sandboxes
 */
export function renderBanners(link, questions, sandboxes) {
  document.title = questions.length ? `(${questions.length}) corral` : "corral";
  document.body.dataset.link = link;
  update(
    byId("link"),
    h("i.dot"),
    { connecting: "Connecting", live: "Live", offline: "Reconnecting", locked: "Locked" }[link],
  );
  const command = h("code", {}, "corral dashboard");
  update(
    byId("banners"),
    link === "offline" &&
      h(
        "div.banner.fault",
        {},
        h(
          "div",
          {},
          "The proxy is not running, so no sandbox has a network. Any command in one starts it, as does ",
          command,
          ".",
        ),
      ),
    link === "locked" &&
      h(
        "div.banner.fault",
        {},
        h("div", {}, "This page needs its token. Run ", command, " and open the address that it prints."),
      ),
    link === "live" && questions.slice(0, MOST_QUESTIONS).map(questionCard),
    questions.length > MOST_QUESTIONS &&
      h("div.banner.question", {}, `${number(questions.length - MOST_QUESTIONS)} more are waiting.`),
    sandboxes.map(
      ({ id, name, learn_until }) =>
        learn_until &&
        h(
          "div.banner.learning",
          { "data-key": id },
          h(
            "div.what",
            {},
            h("b", {}, `${name} is in learn mode`),
            ` until ${minute(learn_until)}: data can go to any public host. `,
            h("code", {}, "corral suggest"),
            " proposes rules.",
          ),
          orderButton("button", { sandbox: id, action: "mode", mode: "enforce" }, "Enforce now"),
        ),
    ),
    [...new Set(sandboxes.flatMap((own) => own.faults))].map((fault) => h("div.banner.fault", {}, h("pre", {}, fault))),
  );
}

/**
 * @param {Overview} overview
 * @param {boolean} withSandbox
 */
export function renderFrame(overview, withSandbox, mostCards = Infinity) {
  renderHeader(overview.sandboxes);
  const open = overview.blocked.groups.filter((group) => group.rule && !group.settled).length;
  const panel = PANELS.includes(view.panel) ? view.panel : "blocked";
  update(
    byId("tabs"),
    go("button.timeline", { panel: "" }, { "aria-current": !view.panel }, "timeline"),
    PANELS.map((name) =>
      go(
        view.panel ? "button" : "button.implied",
        { panel: name, entry: "" },
        { "aria-current": name === panel, id: `tab-${name}` },
        name,
        name === "blocked" && open > 0 && h("span.badge", {}, open),
      ),
    ),
  );
  const build = { hosts: hostsPanel, rules: rulesPanel, sandboxes: sandboxesPanel }[panel] ?? blockedPanel;
  update(byId("panel"), h("div.scroll", { "data-key": panel }, build(overview, withSandbox, mostCards)));
  renderFooter(overview);
}

/** @param {Sandbox[]} sandboxes */
function renderHeader(sandboxes) {
  const select = /** @type {HTMLSelectElement} */ (byId("sandbox"));
  const label = (/** @type {Sandbox} */ { id, name, layers }) =>
    (sandboxes.filter((own) => own.name === name).length > 1 ? id.slice(0, -12) : name) + (layers ? "" : " (stopped)");
  update(
    select,
    h("option", { value: "" }, "All sandboxes"),
    sandboxes.map((own) => h("option", { value: own.id, "data-key": own.id }, label(own))),
    view.sandbox && !inView(sandboxes).length && h("option", { value: view.sandbox }, sandboxName(view.sandbox)),
  );
  if (select.value !== view.sandbox) select.value = view.sandbox;
  const running = inView(sandboxes).filter((own) => own.layers);
  /** @type {(name: string, value: (sandbox: Sandbox) => unknown) => Element} */
  const setting = (name, value) =>
    go(
      "button.chip",
      { panel: "sandboxes", entry: "" },
      {},
      h("span.dim", {}, name),
      [...new Set(running.map(value))].join(", "),
    );
  update(
    byId("chips"),
    running.length === 0
      ? h("span.dim", {}, "No sandbox is running")
      : [
          setting("Mode", (own) => own.mode),
          setting("Capture", (own) => (Array.isArray(own.capture) ? "custom" : own.capture)),
          layerChip(
            "eBPF",
            running.every((own) => own.layers?.ebpf),
          ),
          layerChip(
            "nftables",
            running.every((own) => own.layers?.nftables),
          ),
        ],
  );
}

/** @param {Overview} overview */
function renderFooter({ lost, trimmed, missed_captures, forwarding }) {
  const losses = Object.entries(lost).map(([layer, count]) => `${counted(count, "event")} lost (${layer})`);
  /** @type {(keys: string, meaning: string) => Element} */
  const hint = (keys, meaning) =>
    h(
      "span.hint",
      {},
      keys.split(" ").map((key) => h("kbd", {}, key)),
      meaning,
    );
  update(
    byId("footer"),
    h(losses.length ? "span.bad" : "span", {}, losses.join(" · ") || "No events lost"),
    trimmed > 0 &&
      h("span", { title: "To keep the log within log_megabytes" }, `${counted(trimmed, "old event")} dropped`),
    missed_captures > 0 && h("span.bad", {}, `${counted(missed_captures, "capture")} missed`),
    forwarding.length > 0 && h("span.bad", { title: forwarding.join("\n") }, "Forwarding is incomplete"),
    h("span.gap"),
    hint("/", "filter"),
    hint("↑ ↓", "select"),
    hint("← →", "tabs"),
    hint("1–4", "panels"),
    hint("[ ]", "chart"),
    hint("b", "blocked"),
    hint("p", "pause"),
    hint("Esc", "close"),
  );
}
