// Correcting a selection.

import { choicesOf, cuiOf, edit } from "./actions.js";
import { api } from "./api.js";
import { byId, counted, notify, option } from "./dom.js";
import { picked, state, update, watch } from "./store.js";

const LISTS = ["organs", "flags", "concepts"];

function offerValues() {
  const [verb, name] = byId("bulk-name").value.split(" ");
  byId("bulk-values").replaceChildren(...(choicesOf(name) ?? (verb === "mark" ? ["yes", "no"] : [])).map((each) => option(each)));
  byId("bulk-value").value = "";
}

watch(["values", "label"], ({ values, label }) => {
  const single = Object.keys(values).filter((name) => !LISTS.includes(name));
  const ways = [...[...single, "caption"].map((name) => `set ${name}`), ...LISTS.flatMap((name) => [`add ${name}`, `remove ${name}`])];
  byId("bulk-name").replaceChildren(...ways.map((each) => option(each)), ...(label ? [option("mark", `mark ${label}`)] : []));
  offerValues();
});

watch(["selection"], ({ selection }) => {
  byId("bulk").hidden = !selection.size;
  byId("selected").textContent = `${counted(selection.size, "case")} selected`;
});

function changes(verb, name, text) {
  if (verb === "mark") return ["yes", "no"].includes(text) && { marks: { [state.label]: text === "yes" } };
  if (verb === "set") return name === "caption" ? { caption: text } : { values: { [name]: text } };
  const value = name === "concepts" ? cuiOf(text) : text;
  return value && { [verb]: { [name]: [value] } };
}

byId("bulk").onsubmit = (event) => {
  event.preventDefault();
  const [verb, name] = byId("bulk-name").value.split(" ");
  const wanted = changes(verb, name, byId("bulk-value").value.trim());
  return wanted ? edit([...state.selection], wanted) : notify("Not saved: pick a value from the list.");
};
byId("bulk-name").onchange = offerValues;
byId("bulk-withdraw").onclick = () => edit([...state.selection], { withdraw: true });
byId("unselect").onclick = () => update({ selection: new Set() });
byId("select-all").onclick = async () => update({ selection: new Set(await api("keys", picked())) });
