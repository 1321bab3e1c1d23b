// What the user has chosen to see. It lives in the URL, so reloading and sharing a link keep it.

const DEFAULTS = {
  sandbox: "",
  q: "",
  verdict: "",
  layers: "",
  from: "",
  to: "",
  range: "hour",
  panel: "",
  rules: "",
  entry: "",
  tab: "summary",
};

export const view = { ...DEFAULTS };
export const NO_FILTER = { q: "", verdict: "", layers: "", from: "", to: "" };

const FIELDS = /** @type {(keyof typeof DEFAULTS)[]} */ (Object.keys(DEFAULTS));

export function readView() {
  const query = new URLSearchParams(location.search);
  for (const key of FIELDS) view[key] = query.get(key) ?? DEFAULTS[key];
}

/** @param {Partial<typeof DEFAULTS>} change */
export function writeView(change) {
  Object.assign(view, change);
  const query = new URLSearchParams(FIELDS.filter((key) => view[key] !== DEFAULTS[key]).map((key) => [key, view[key]]));
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
}

export const isFiltered = () => Boolean(view.q.trim() || view.verdict || view.layers || view.from);

/** The timeline's query. */
export function searched() {
  const { sandbox, verdict, layers, from, to, q } = view;
  return { sandbox, verdict, layers, from, to, words: q };
}
