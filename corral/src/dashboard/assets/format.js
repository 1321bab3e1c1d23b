// Numbers, times and names as people read them.

/** @import { Entry } from "./types.js" */

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const MINUTE = new Intl.DateTimeFormat(undefined, { timeStyle: "short", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const NUMBER = new Intl.NumberFormat();

/** @param {number} value */
export const number = (value) => NUMBER.format(value);

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  const value = count / 1000 ** power;
  return `${value.toFixed(power > 0 && value < 100 ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  if (milliseconds < 1) return "<1 ms";
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  return milliseconds < 120_000 ? `${(milliseconds / 1000).toFixed(1)} s` : `${Math.round(milliseconds / 60_000)} min`;
}

/** @param {string | number} time */
export const day = (time) => DAY.format(new Date(time));

/** @param {string | number} time */
const isToday = (time) => new Date(time).toDateString() === new Date().toDateString();

/** @param {string | number} time */
export const minute = (time) => `${isToday(time) ? "" : `${day(time)}, `}${MINUTE.format(new Date(time))}`;

/** @param {string | number} time */
export const clock = (time) => (isToday(time) ? CLOCK.format(new Date(time)) : day(time));

/** @param {string} id */
export const sandboxName = (id) => id.replace(/-[0-9a-f]+$/, "");

/**
 * The host, with its port unless that goes without saying.
 * @param {Pick<Entry, "host" | "port" | "layer">} entry
 */
export function destination({ host, port, layer }) {
  if (layer === "dns" || port === 443 || port === 0) return host;
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}

/** @param {Entry} entry */
export const kind = (entry) => entry.method ?? entry.protocol.toUpperCase();
