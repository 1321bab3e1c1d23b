// Keeping the page up to date, and what its buttons and keys do.

import { act, coalesced, get, Refused, sleep, takeToken } from "./api.js";
import { nextBar, renderChart } from "./chart.js";
import { chooseCapture, refreshDetail, renderDetail } from "./detail.js";
import { byId, h, update } from "./dom.js";
import { PANELS, renderBanners, renderFrame } from "./frame.js";
import { ruledSandbox } from "./panels.js";
import { firstSearch, firstView } from "./start.js";
import { loadOlder, refreshTimeline, renderTimeline, timeline } from "./timeline.js";
import { NO_FILTER, view, writeView } from "./view.js";

/** @import { Order, Overview, Question } from "./types.js" */

/** A sandbox decides when cards appear, so a click on one that has just moved is not taken. */
const STEADY_TIME = 500;
const ROW_HEIGHT = 28;
const LEAST_CARD_HEIGHT = 80;
const TABS = ["summary", "request", "response"];

/** @type {import("./frame.js").Link} */
let link = "connecting";
/** @type {Overview | null} */
let overview = null;
/** @type {Question[]} */
let questions = [];
/** @type {WeakMap<Element, number>} */
const movedAt = new WeakMap();
let toastTimer = 0;

const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
const withSandbox = () => !view.sandbox && (overview?.sandboxes.length ?? 0) > 1;

/** @param {() => void} change */
function guarded(change) {
  const places = () =>
    new Map([...document.querySelectorAll("[data-guard]")].map((card) => [card, card.getBoundingClientRect().top]));
  const before = places();
  change();
  for (const [card, top] of places()) if (before.get(card) !== top) movedAt.set(card, performance.now());
}

const showBanners = () => guarded(() => renderBanners(link, questions, overview?.sandboxes ?? []));

function showOverview(mostCards = Infinity) {
  showBanners();
  guarded(() => {
    if (!overview) return;
    renderChart(overview);
    renderFrame(overview, withSandbox(), mostCards);
  });
}

function showTimeline() {
  renderTimeline(withSandbox());
  showOlder();
}

function showOlder() {
  loadOlder().then((more) => more && showTimeline(), failed);
}

/** @param {string} text */
function toast(text) {
  update(byId("toast"), h("div", {}, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => update(byId("toast")), 2500 + 30 * text.length);
}

/** @param {unknown} error */
function failed(error) {
  if (error instanceof Refused && error.status === 400) toast(error.message);
}

const loadTimeline = coalesced(() => refreshTimeline().then(showTimeline), 50, failed);
const loadDetail = coalesced(() => refreshDetail().then(renderDetail), 200, failed);
const loadQuestions = coalesced(
  async () => {
    const known = JSON.stringify(questions);
    questions = await get("questions");
    if (JSON.stringify(questions) !== known) showBanners();
  },
  100,
  failed,
);
const loadOverview = coalesced(
  async () => {
    const rules = () => (view.panel === "rules" ? ruledSandbox(overview?.sandboxes ?? [])?.id : null);
    const [asked, hadSandbox] = [rules(), withSandbox()];
    overview = await get("overview", { sandbox: view.sandbox, range: view.range, rules: asked });
    showOverview();
    if (withSandbox() !== hadSandbox) showTimeline();
    if (rules() !== asked) loadOverview(true);
  },
  700,
  failed,
);

/** @param {Partial<typeof view>} change */
function changeView(change) {
  writeView(change);
  if (searchBox.value !== view.q) searchBox.value = view.q;
  document.body.dataset.showing = view.entry ? "detail" : view.panel ? "panel" : "timeline";
  const changes = (/** @type {string[]} */ keys) => keys.some((key) => key in change);
  if (changes(["sandbox", ...Object.keys(NO_FILTER)])) loadTimeline(true);
  if (changes(["sandbox", "range", "panel", "rules"])) loadOverview(true);
  if (changes(["entry"])) loadDetail(true);
  if (changes(["panel", "range", "from"])) showOverview();
  if (changes(["tab"])) renderDetail();
  renderTimeline(withSandbox());
}

/** Draws only the rows and cards that fit, and marks that moment in the browser's performance timeline. */
async function showFirstView() {
  const fitting = (/** @type {number} */ height) => Math.ceil(innerHeight / height);
  const first = await firstView;
  [link, overview, questions] = ["live", first.overview, first.questions];
  if (timeline.search === null) Object.assign(timeline, first.timeline, { search: JSON.stringify(firstSearch) });
  const [rows, cards] = [fitting(ROW_HEIGHT), fitting(LEAST_CARD_HEIGHT)];
  renderTimeline(withSandbox(), rows);
  showOverview(cards);
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  performance.mark("first-view");
  showTimeline();
  showOverview();
  loadDetail();
  if (view.panel === "rules") loadOverview();
  return first.change;
}

/** Waits for each change and loads it, for as long as the page is open. */
async function follow() {
  for (let known = await showFirstView().catch(() => -1); ; ) {
    const before = link;
    try {
      known = await get("changes", { id: known });
      link = "live";
      for (const load of [loadTimeline, loadQuestions, loadOverview, loadDetail]) load();
    } catch (error) {
      [link, known] = [error instanceof Refused ? "locked" : "offline", -1];
    }
    if (link !== before) showBanners();
    if (link !== "live") await sleep(1000);
    // A browser has only a few connections for all its tabs.
    if (document.hidden)
      await new Promise((done) => document.addEventListener("visibilitychange", done, { once: true }));
  }
}

/** @param {string[]} concerns */
async function confirmed(concerns) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
  update(
    byId("concerns"),
    concerns.map((concern) => h("p", {}, concern)),
  );
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((done) => dialog.addEventListener("close", done, { once: true }));
  return dialog.returnValue === "yes";
}

/** @param {Order} order */
async function carryOut(order) {
  if (
    order.mode === "learn" &&
    !(await confirmed(["For 30 minutes, the sandbox can send data to any public host that no rule mentions."]))
  )
    return;
  const { concerns } = await act(order);
  if (concerns.length) {
    if (!(await confirmed(concerns))) return;
    await act({ ...order, confirmed: true });
  }
  if (order.action === "answer") toast(`${order.answer === "deny" ? "Denied" : "Allowed"} ${order.rule}`);
  if (order.action === "remove") toast(`Removed ${order.rule}`);
  loadOverview(true);
}

function togglePause() {
  timeline.paused = !timeline.paused;
  loadTimeline(true);
}

/** @param {number} step */
function moveSelection(step) {
  const place = timeline.entries.findIndex((entry) => String(entry.id) === view.entry);
  const entry = timeline.entries[place < 0 ? 0 : place + step];
  if (!entry) return;
  changeView({ entry: String(entry.id) });
  byId("grid").focus();
  byId(`entry-${entry.id}`).scrollIntoView({ block: "nearest" });
}

/** @param {number} step */
const moveTab = (step) => changeView({ tab: TABS.at((TABS.indexOf(view.tab) + step) % TABS.length) });

/** @type {Record<string, () => void>} */
const KEYS = {
  "/": () => searchBox.select(),
  ArrowDown: () => moveSelection(1),
  ArrowUp: () => moveSelection(-1),
  j: () => moveSelection(1),
  k: () => moveSelection(-1),
  ArrowRight: () => moveTab(1),
  ArrowLeft: () => moveTab(-1),
  b: () => changeView({ verdict: view.verdict === "blocked" ? "" : "blocked" }),
  "[": () => overview && changeView(nextBar(overview, -1)),
  "]": () => overview && changeView(nextBar(overview, 1)),
  p: togglePause,
  Escape: () => changeView(view.entry ? { entry: "" } : NO_FILTER),
  ...Object.fromEntries(PANELS.map((panel, place) => [place + 1, () => changeView({ panel, entry: "" })])),
};

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  const isTyping = target === searchBox && key !== "ArrowDown";
  const isTaken = target instanceof Element && target.closest("select, dialog");
  if (isTyping || isTaken || event.ctrlKey || event.metaKey || event.altKey || !KEYS[key]) return;
  event.preventDefault();
  if (key === "/") searchBox.focus();
  KEYS[key]();
});

/** @param {Element} element */
function press(element) {
  const [change, order] = [element.getAttribute("data-view"), element.getAttribute("data-order")];
  const card = element.closest("[data-guard]");
  if (change) changeView(JSON.parse(change));
  else if (!order) togglePause();
  else if (card && performance.now() - (movedAt.get(card) ?? 0) < STEADY_TIME)
    toast("That had just moved. Check it, and click again.");
  else carryOut(JSON.parse(order)).catch((error) => toast(error.message));
}

// A busy row is replaced too often to wait for the button's release.
for (const type of ["click", "mousedown"]) {
  document.addEventListener(type, ({ target }) => {
    const wanted = type === "click" ? "[data-view], [data-order], [data-do]" : ".row[data-view]";
    const element = target instanceof Element && target.closest(wanted);
    if (element) press(element);
  });
}

searchBox.addEventListener("input", () => changeView({ q: searchBox.value }));
document.addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLSelectElement)) return;
  if (target.id === "sandbox") return changeView({ sandbox: target.value, entry: "" });
  chooseCapture(Number(target.value));
  loadDetail(true);
});

byId("grid").addEventListener("scroll", () =>
  timeline.behind && byId("grid").scrollTop === 0 ? loadTimeline() : showOlder(),
);
window.addEventListener("hashchange", takeToken);
setInterval(() => questions.length && showBanners(), 1000);
// The kernel's layers and the clock change without a word from the server.
setInterval(() => !document.hidden && link === "live" && loadOverview(), 5000);

changeView({});
follow();
