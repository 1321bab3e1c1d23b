// Talking to the server, with the token from the address that `corral dashboard` printed.

/** @import { Order } from "./types.js" */

/** The server has answered, and said no. */
export class Refused extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Takes the token out of the address, so that it is in no bookmark or screenshot.
 * @returns {Promise<void> | undefined} The wait for the token, if the address has only a ticket for it.
 */
export function takeToken() {
  const given = location.hash.slice(1);
  if (!/^([0-9a-f]{32}){1,2}$/.test(given)) return;
  history.replaceState(null, "", location.pathname + location.search);
  const keep = (/** @type {string} */ token) => localStorage.setItem("token", token);
  if (given.length === 32) return call("token", { method: "POST" }, given).then(keep, () => {});
  keep(given);
}

/**
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<any>}
 */
async function call(path, options, token = localStorage.getItem("token")) {
  const headers = { authorization: `Bearer ${token}` };
  const response = await fetch(`/api/${path}`, { ...options, headers });
  const value = await response.json();
  if (!response.ok) throw new Refused(response.status, value.error);
  return value;
}

/**
 * @param {string} path
 * @param {Record<string, string | number | null | undefined>} query Empty values are left out.
 */
export function get(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => (value || value === 0 ? [[name, String(value)]] : []));
  return call(`${path}?${new URLSearchParams(pairs)}`, {});
}

/**
 * @param {Order} order
 * @returns {Promise<{ concerns: string[] }>}
 */
export function act(order) {
  return call("act", { method: "POST", body: JSON.stringify(order) });
}

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

/**
 * Wraps `work` so that it runs once at a time, and once more if it was asked for meanwhile.
 * @param {() => Promise<void>} work
 * @param {number} rest Milliseconds between two runs.
 * @param {(error: unknown) => void} failed
 */
export function coalesced(work, rest, failed) {
  let running = false;
  let wanted = false;
  let wake = () => {};
  return async (urgent = false) => {
    wanted = true;
    if (urgent) wake();
    if (running) return;
    running = true;
    while (wanted) {
      wanted = false;
      const woken = new Promise((done) => {
        wake = () => done(null);
      });
      await work().catch(failed);
      await Promise.race([sleep(rest), woken]);
    }
    running = false;
  };
}
