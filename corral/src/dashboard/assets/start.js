// Asks for all of the first view before the rest of the script has run.

import { get, takeToken } from "./api.js";
import { readView, searched, view } from "./view.js";

/** @import { Overview, Page, Question } from "./types.js" */

readView();

export const firstSearch = searched();

/** @type {Promise<{ change: number, timeline: Page, overview: Overview, questions: Question[] }>} */
export const firstView = (() => {
  const ask = () => get("start", { ...firstSearch, range: view.range });
  // With no ticket to hand in, the request leaves at once.
  return takeToken()?.then(ask) ?? ask();
})();
