// What changes the state by asking the server. A slower answer never overtakes a later one.

import { api, post } from "./api.js";
import { button, counted, notify } from "./dom.js";
import { go, picked, state, update } from "./store.js";

const PAGE_SIZE = 48;
const NOTHING = state.found;
let listing = 0;
let opening = 0;
let isStale = false; // cases have changed since the list was made
let queue = Promise.resolve();

export const refreshStatus = async () => update({ status: await api("status") });

function page(offset, k = PAGE_SIZE) {
  if (state.of === "corrections") return api("corrections", { q: state.q, k, offset });
  return api("cases", { ...picked(), order: state.order, k, offset });
}

export async function search({ count = PAGE_SIZE } = {}) {
  const turn = ++listing;
  const isEmpty = !state.status[state.of === "index" ? "indexed" : state.of];
  const asked = Array.from({ length: isEmpty ? 0 : count / PAGE_SIZE }, (_, at) => page(at * PAGE_SIZE));
  const pages = await Promise.all(asked).catch((error) => notify(error.message) ?? []);
  if (turn !== listing) return;
  isStale = false;
  update({ found: { ...(pages[0] ?? NOTHING), hits: pages.flatMap(({ hits }) => hits) }, loaded: count });
}

const searchAgain = () => search({ count: state.loaded });

export async function loadMore() {
  const [turn, offset] = [listing, state.loaded];
  if (offset >= state.found.total) return;
  const { hits } = await page(offset);
  if (turn !== listing || offset !== state.loaded) return;
  const known = new Set(state.found.hits.map(({ key }) => key));
  update({ found: { ...state.found, hits: [...state.found.hits, ...hits.filter(({ key }) => !known.has(key))] }, loaded: offset + PAGE_SIZE });
}

export async function openCase() {
  const [turn, key] = [++opening, state.open];
  update({ shown: null, similar: [], slice: null, heat: null, revealed: false, failed: false });
  if (!key) return isStale && searchAgain();
  await queue;
  const shown = await api(`images/${key}`).catch((error) => notify(error.message));
  if (turn !== opening) return;
  if (!shown) return go({ open: "" }, true);
  update({ shown });
  const similar = await api(`images/${key}/similar`);
  if (turn === opening) update({ similar });
}

export const placeOf = (key) => state.found.hits.findIndex((hit) => hit.key === key);

export async function step(by) {
  const from = state.open;
  if (placeOf(from) + by >= state.found.hits.length) await loadMore();
  const next = placeOf(from) >= 0 && state.found.hits[placeOf(from) + by];
  if (next && from === state.open) go({ open: next.key }, true);
}

// While a case is open the list keeps its order, so that stepping goes on from where it was.
async function refresh(keys) {
  await refreshStatus();
  const key = state.open;
  if (!key) return searchAgain();
  isStale = true;
  const shown = await api(`images/${key}`).catch(() => null);
  if (!shown) return go({ open: "" }, true);
  const edited = keys.length === 1 && keys[0] !== key ? [await api(`images/${keys[0]}`)] : [];
  const fresh = new Map([shown, ...edited].map((each) => [each.key, each]));
  const { facets, labels } = state.of === "corrections" || !state.found.total ? state.found : await page(0, 1);
  update({ found: { ...state.found, facets, labels, hits: state.found.hits.map((hit) => fresh.get(hit.key) ?? hit) } });
  if (key === state.open) update({ shown });
  if (!state.open) await searchAgain();
}

// Changes go to the server one at a time, in the order in which they were made. Resolves to whether it was kept.
function change(keys, send) {
  update({ saving: state.saving + 1, failed: false });
  queue = queue.then(async () => {
    const isKept = await send().then(() => true, (error) => notify(`Not saved: ${error.message}`));
    await refresh(keys).catch(() => {});
    update({ saving: state.saving - 1, failed: state.failed || !isKept });
    return Boolean(isKept);
  });
  return queue;
}

export const undo = () => change([], async () => {
  const count = await post("undo", {});
  notify(`Took back a change to ${counted(count, "case")}.`, document.createElement("span"));
});

export const edit = (keys, changes) => change(keys, async () => {
  await post("edits", { keys, edit: changes });
  notify(`Changed ${counted(keys.length, "case")}.`, button("Undo", undo));
});

export function toggleSelected(key) {
  const selection = new Set(state.selection);
  if (!selection.delete(key)) selection.add(key);
  update({ selection });
}

// A concept by its name or its CUI, or null.
export function cuiOf(text) {
  const wanted = text.trim().toUpperCase();
  return wanted.match(/^(?:.* \()?(C\d{7})\)?$/)?.[1] ?? [...state.names].find(([, name]) => name.toUpperCase() === wanted)?.[0] ?? null;
}

export const choicesOf = (name) => (name === "concepts" ? [...state.names].map(([cui, own]) => `${own} (${cui})`) : state.values[name]);
