// All of the page's state. The part that says what is being looked at lives in the address too.

import { address } from "./api.js";

const IN_ADDRESS = { of: "", q: "", where: [], order: "match", label: "", open: "" };
const watchers = [];

export const state = {
  ...IN_ADDRESS,
  status: null,
  values: {}, // by attribute
  names: new Map(), // of concepts, by CUI
  found: { total: 0, hits: [], facets: {}, reading: "", unmatched: [], labels: [] },
  loaded: 0, // how many of the matches have been asked for
  selection: new Set(),
  shown: null, // the open case
  similar: [],
  slice: null,
  heat: null, // { name, query }
  saving: 0,
  failed: false,
  quiz: false,
  revealed: false,
};

// Calls `render` whenever one of the named parts changes.
export function watch(names, render) {
  watchers.push({ names, render });
}

export function update(changes) {
  const changed = Object.keys(changes).filter((name) => state[name] !== changes[name]);
  Object.assign(state, changes);
  for (const { names, render } of watchers) if (names.some((name) => changed.includes(name))) render(state);
}

export function go(changes, replace = false) {
  const next = { ...state, ...changes };
  const parts = Object.keys(IN_ADDRESS).filter((name) => String(next[name]) !== String(IN_ADDRESS[name]));
  history[replace ? "replaceState" : "pushState"](null, "", address(location.pathname, Object.fromEntries(parts.map((name) => [name, next[name]]))));
  update(changes);
}

export function fromAddress() {
  const query = new URLSearchParams(location.search);
  const parts = Object.fromEntries(Object.entries(IN_ADDRESS).map(([name, usual]) => [name, query.get(name) ?? usual]));
  const where = query.getAll("where");
  return { ...parts, where: where.join("\n") === state.where.join("\n") ? state.where : where };
}

export const picked = () => ({ of: state.of, q: state.q, where: state.where });
