// A captured body: JSON formatted, an event stream split into events, anything else as it is.

import { h } from "./dom.js";
import { bytes, counted } from "./format.js";

/** @import { Child, Message } from "./types.js" */

const MOST_COLOURED = 200_000;
const MOST_EVENTS = 2000;
const DEEPEST = 32;
// Tokens are kept as they were sent, which parsing would not do for large numbers or a cut body.
const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;

/**
 * @param {Message} message
 * @returns {Child}
 */
export function body({ headers, text, size, cut, start }) {
  if (size === 0) return h("p.note", {}, "No body.");
  const type = headers.find(([name]) => name === "content-type")?.[1].toLowerCase() ?? "";
  const note = cut && h("p.note", {}, `Only the beginning of ${bytes(size)} was captured.`);
  if (text === null) {
    const lines = start.match(/.{1,32}/g)?.map((line) => line.replace(/..(?!$)/g, "$& "));
    return [h("p.note", {}, `Binary, ${bytes(size)}. It begins:`), h("pre", {}, lines?.join("\n"))];
  }
  return [note, type.includes("text/event-stream") ? events(text) : block(text)];
}

/** @param {string} text */
function block(text) {
  if (!/^\s*(\{\s*["}]|\[\s*[[\]{"\d-])/.test(text)) return h("pre", {}, text);
  const tokens = text.match(TOKENS) ?? [];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, DEEPEST)))}`;
  const parts = tokens.map((token, place) => {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if (token === "{" || token === "[" || token === ",") return token + newLine();
    if (token === "}" || token === "]") return newLine() + token;
    if (token === ":") return ": ";
    if (text.length > MOST_COLOURED) return token;
    const kind = tokens[place + 1] === ":" ? "key" : token.startsWith('"') ? "string" : "literal";
    return h(`span.${kind}`, {}, token);
  });
  return h("pre.json", {}, text.length > MOST_COLOURED ? parts.join("") : parts);
}

/** @param {string} text */
function events(text) {
  const all = text
    .replace(/\r\n?/g, "\n")
    .split("\n\n")
    .filter((event) => event.trim());
  const shown = all.slice(0, MOST_EVENTS).map((event, place) => {
    const values = (/** @type {string} */ field) =>
      event
        .split("\n")
        .filter((line) => line.startsWith(`${field}:`))
        .map((line) => line.slice(field.length + 1).replace(/^ /, ""));
    const data = values("data").join("\n") || event;
    return h(
      "details.event",
      {},
      h(
        "summary",
        {},
        h("span.dim", {}, place + 1),
        h("b", {}, values("event").at(-1) ?? "message"),
        h("span.url", {}, data.slice(0, 200)),
      ),
      block(data),
    );
  });
  return [
    h("p.note", {}, counted(all.length, "event"), all.length > MOST_EVENTS && `; the first ${MOST_EVENTS} are shown`),
    shown,
  ];
}
