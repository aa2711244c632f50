// The open case's description. Every change is saved as it is made.

import { choicesOf, cuiOf, edit } from "./actions.js";
import { api } from "./api.js";
import { button, byId, element, notify, option, refill } from "./dom.js";
import { markButtons } from "./gallery.js";
import { state, update, watch } from "./store.js";

const LISTS = ["organs", "flags", "concepts"];
const NO_HEAT_MAP = ["localiser", "mosaic", "screen", "mask"];
const typed = new Map(); // text that is not saved yet, by case and field
let captionTimer = null;

const change = (changes) => edit([state.shown.key], changes);
const draftOf = (field) => typed.get(`${state.shown.key} ${field}`);

function heatButton(text, name, query) {
  const isOn = state.heat?.name === name;
  const toggle = () => update({ heat: isOn ? null : { name, query } });
  return button(text, toggle, { className: "heat", name: `heat ${name}`, ariaPressed: String(isOn), title: "Show where the model looked" });
}

function attributeRow(name) {
  const { value = null, score, source } = state.shown.attributes[name] ?? {};
  const values = new Set([...(state.values[name] ?? []), ...(name === "modality" ? ["OTHER"] : []), ...(value ? [value] : [])]);
  const blank = option("", source === "user" || !source ? "none" : "unsure");
  const choices = [...values].map((each) => option(each, each === "OTHER" ? "not radiology" : each));
  const select = element("select", { name, ariaLabel: name, onchange: () => change({ values: { [name]: select.value || null } }) }, blank, ...choices);
  select.value = value ?? "";
  select.disabled = !(name in state.values);
  const basis = value && source === "image" && name in state.values ? heatButton(score.toFixed(2), value, { attribute: `${name}=${value}` }) : value && (source === "image" ? score.toFixed(2) : source);
  return element("div", { className: "attribute" }, element("span", {}, name), select, element("small", {}, basis));
}

function listRow(name) {
  const { key, concepts } = state.shown;
  const values = name === "concepts" ? concepts.map(({ cui }) => cui) : state.shown[name];
  const chips = values.map((value) => {
    const text = state.names.get(value) ?? value;
    const query = name === "concepts" ? { concept: value } : { attribute: `${name}=${value}` };
    const remove = button("×", () => change({ remove: { [name]: [value] } }), { ariaLabel: `Remove ${text}` });
    return element("span", { className: "chip" }, NO_HEAT_MAP.includes(value) ? text : heatButton(text, text, query), remove);
  });
  const input = element("input", { name, placeholder: "Add…", ariaLabel: `Add to ${name}`, value: draftOf(name) ?? "", autocomplete: "off" });
  input.setAttribute("list", `${name}-choices`);
  input.oninput = () => showSaved(state, typed.set(`${key} ${name}`, input.value));
  const add = (event) => {
    event.preventDefault();
    const value = name === "concepts" ? cuiOf(input.value) : input.value.trim();
    if (!value) return notify("Not saved: pick a concept from the list, or type its CUI.");
    typed.delete(`${key} ${name}`);
    return change({ add: { [name]: [value] } });
  };
  return element("form", { id: name, className: "row", onsubmit: add }, element("h3", {}, name), ...chips, input);
}

function remarks({ in_domain, page, note }) {
  const parts = [!in_domain && "This does not look like a kind of image that the model knows", page && `From page ${page}`, note];
  return parts.filter(Boolean).map((each) => `${each[0].toUpperCase()}${each.slice(1)}.`).join(" ");
}

function showSaved({ shown, saving, failed }) {
  const unsaved = shown && [...LISTS, "caption"].filter((field) => (field === "caption" ? draftOf(field) !== undefined : draftOf(field)));
  const text = saving ? "Saving…" : unsaved?.length ? `Not saved yet: ${unsaved.join(", ")}` : failed ? "Not saved" : shown?.corrected ? "Saved" : "";
  byId("saved").textContent = text;
}

watch(["shown", "heat", "label"], ({ shown, values, label }) => {
  if (!shown) return;
  const names = new Set([...Object.keys(values).filter((name) => !LISTS.includes(name)), ...Object.keys(shown.attributes)]);
  refill(byId("attributes"), [...names].map(attributeRow));
  refill(byId("lists"), LISTS.map(listRow));
  byId("marking").replaceChildren(...(label ? [element("strong", {}, label), ...markButtons(shown)] : []));
  byId("remarks").textContent = remarks(shown);
  byId("force").hidden = shown.in_domain;
  byId("withdraw").hidden = !shown.corrected;
  byId("reference").hidden = !shown.reference_caption;
  byId("reference").lastElementChild.textContent = shown.reference_caption;
  const caption = draftOf("caption") ?? shown.caption ?? "";
  if (byId("caption").value !== caption) byId("caption").value = caption;
});
watch(["shown", "saving", "failed"], showSaved);
watch(["values"], () => {
  document.body.append(...LISTS.map((name) => element("datalist", { id: `${name}-choices` }, ...choicesOf(name).map((each) => option(each)))));
});

// A caption that could not be saved stays as a draft, and is tried again.
function saveCaptions() {
  clearTimeout(captionTimer);
  for (const [name, caption] of typed) {
    const [key, field] = name.split(" ");
    if (field !== "caption") continue;
    edit([key], { caption }).then((isKept) => showSaved(state, isKept && typed.get(name) === caption && typed.delete(name)));
  }
}

byId("caption").oninput = ({ target }) => {
  showSaved(state, typed.set(`${state.shown.key} caption`, target.value));
  clearTimeout(captionTimer);
  captionTimer = setTimeout(saveCaptions, 700);
};
addEventListener("beforeunload", (event) => {
  if (state.saving || [...typed.values()].some(Boolean)) event.preventDefault();
});
byId("accept").onclick = () => change({ accept: true, caption: draftOf("caption") ?? null });
byId("withdraw").onclick = () => change({ withdraw: true });
byId("force").onclick = async () => {
  const { key, caption } = await api(`images/${state.shown.key}/forced`);
  if (key === state.open) byId("remarks").textContent = `Outside its domain, the model's best guess is: ${caption}`;
};
