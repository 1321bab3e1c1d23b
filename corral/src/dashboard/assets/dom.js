// Building the page. Text only ever becomes a text node or an attribute's value.

/** @import { Attributes, Child } from "./types.js" */

const SVG_TAGS = new Set(["svg", "rect", "g", "title", "line", "path"]);
const INVISIBLE = /[^\P{Cc}\t\n\r]|[\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

/**
 * Spells out the characters that could hide or reorder text.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(INVISIBLE, (letter) => `\\u{${letter.codePointAt(0)?.toString(16)}}`);
}

/**
 * @param {string} selector A tag and its classes, such as `span.dim`.
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {Element}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const name in attributes) {
    const value = attributes[name];
    if (value === null || value === undefined || (value === false && !name.startsWith("aria-"))) continue;
    element.setAttribute(name, name === "title" ? visible(String(value)) : String(value));
  }
  append(element, children);
  return element;
}

/**
 * @param {Element | DocumentFragment} parent
 * @param {Child} child
 */
function append(parent, child) {
  if (Array.isArray(child)) for (const each of child) append(parent, each);
  else if (typeof child === "object" && child) parent.append(child);
  else if (child || child === 0) parent.append(visible(String(child)));
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * Makes these the children, and moves as few as it can.
 * @param {Node} parent
 * @param {Node[]} wanted
 */
export function arrange(parent, wanted) {
  const kept = new Set(wanted);
  for (const old of [...parent.childNodes]) if (!kept.has(old)) old.remove();
  let place = parent.firstChild;
  for (const node of wanted) {
    if (node === place) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/**
 * Changes the children in place, so that focus, selection and a click in progress survive.
 * @param {Node} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const wanted = document.createDocumentFragment();
  append(wanted, children);
  merge(parent, wanted);
}

/**
 * @param {Node} parent
 * @param {Node} wanted Has the children that `parent` should have.
 */
function merge(parent, wanted) {
  const kind = (/** @type {Node} */ node) =>
    node instanceof Element ? `${node.nodeName} ${node.getAttribute("data-key")}` : "";
  const spare = Map.groupBy([...parent.childNodes].reverse(), kind);
  arrange(
    parent,
    [...wanted.childNodes].map((node) => {
      const old = spare.get(kind(node))?.pop();
      if (old instanceof Element && node instanceof Element) patch(old, node);
      else if (old && old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
      return old ?? node;
    }),
  );
}

/**
 * @param {Element} old
 * @param {Element} wanted
 */
function patch(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  // Whether a section is open is the user's choice.
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  merge(old, wanted);
}

/**
 * A button that changes the view, as it is kept in the URL.
 * @param {string} selector
 * @param {Record<string, string>} change
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function go(selector, change, attributes, ...children) {
  return h(selector, { ...attributes, "data-view": JSON.stringify(change) }, children);
}

/**
 * @param {string} label
 * @param {string} key The view's field.
 * @param {string} current
 * @param {[string, string][]} choices Each value with its label.
 */
export function segments(label, key, current, choices) {
  const buttons = choices.map(([value, text]) =>
    go("button", { [key]: value }, { "aria-pressed": value === current }, text),
  );
  return h("div.segments", { role: "group", "aria-label": label }, buttons);
}

/**
 * @param {string} title
 * @param {Child[]} advice
 */
export function empty(title, ...advice) {
  return h("div.empty", {}, h("strong", {}, title), h("p", {}, advice));
}
