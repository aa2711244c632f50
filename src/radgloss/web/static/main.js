// Starts the page, and gives it its keys.

import { edit, openCase, refreshStatus, search, step, toggleSelected, undo } from "./actions.js";
import { api } from "./api.js";
import "./bulk.js";
import { byId, notify } from "./dom.js";
import "./downloads.js";
import "./dropping.js";
import "./editor.js";
import "./facets.js";
import "./labels.js";
import "./quiz.js";
import { fromAddress, go, state, update, watch } from "./store.js";
import { scroll } from "./viewer.js";

addEventListener("unhandledrejection", ({ reason }) => notify(reason.message));

function mark(value) {
  if (!state.label || !state.shown) return;
  edit([state.open], { marks: { [state.label]: value } });
  step(1);
}

const CASE_KEYS = {
  ArrowLeft: () => step(-1),
  ArrowRight: () => step(1),
  ArrowUp: () => scroll(-1),
  ArrowDown: () => scroll(1),
  Escape: () => go({ open: "" }),
  a: () => byId("answer").hidden || byId("accept").click(),
  x: () => toggleSelected(state.open),
  y: () => mark(true),
  n: () => mark(false),
  u: undo,
  ...Object.fromEntries([1, 2, 3, 4, 5, 6].map((key) => [key, () => byId("attributes").querySelectorAll("select")[key - 1]?.focus()])),
};
const PAGE_KEYS = { "/": () => byId("query").focus(), u: undo };

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("select, textarea, input:not([type=checkbox])")) {
    if (state.open && (event.key === "Escape" || (event.key === "Enter" && event.target.matches("#attributes select")))) byId("case").focus();
    return;
  }
  const action = (state.open ? CASE_KEYS : PAGE_KEYS)[event.key];
  if (action) event.preventDefault();
  action?.();
});

function followAddress() {
  const parts = fromAddress();
  update({ ...parts, of: parts.of || (state.status.indexed ? "index" : "dropped") });
}

const [concepts, values] = await Promise.all([api("concepts"), api("attributes"), refreshStatus()]);
update({ names: new Map(concepts.map(({ cui, name }) => [cui, name])), values, quiz: byId("quiz").checked });
watch(["of", "q", "where", "order"], () => search());
watch(["of"], () => update({ selection: new Set() }));
watch(["open"], openCase);
addEventListener("popstate", followAddress);
followAddress();
