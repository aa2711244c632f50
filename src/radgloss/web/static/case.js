// One image: its concepts, heat maps and caption, similar cases, and the user's correction.

import { api, byId, describe, element, refreshStatus } from "./shared.js";

const HEADER_FLAGS = ["localiser", "mosaic", "screen"]; // the model did not look for these
const names = new Map();
let shown = null; // { result, file, tile, cuis }
let latestRequest = 0;

export async function loadVocabulary() {
  for (const { cui, name } of await api("concepts")) names.set(cui, name);
  byId("vocabulary").append(...[...names].map(([cui, name]) => element("option", { value: `${name} (${cui})` })));
}

export function tile(result, file = null) {
  const picture = element("img", { src: `api/images/${result.key}/picture?side=320`, alt: "", loading: "lazy" });
  const text = file ? result.id : result.reference_caption || result.caption || result.id;
  const button = element("button", { className: "tile", ariaLabel: `Open ${result.id}` }, picture, element("small", {}, text));
  button.onclick = () => open(result, file, button);
  return element("li", {}, button);
}

// The server forgets old uploads, so a file is sent again each time that it is opened.
async function open(listed, file, button, force = false) {
  const request = ++latestRequest;
  const result = await api(`images/${file ? (await describe(file, force)).key : listed.key}`);
  const similar = await api(`images/${result.key}/similar`);
  if (request !== latestRequest) return;
  if (shown) shown.tile.ariaCurrent = null;
  button.ariaCurrent = "true";
  shown = { result, file, tile: button };
  byId("similar").replaceChildren(...similar.map((each) => tile(each)));
  byId("case").hidden = false;
  byId("previous").disabled = !neighbour(-1);
  byId("next").disabled = !neighbour(1);
  showAnswer();
  applyQuiz();
  byId("case").focus({ preventScroll: true });
  byId("case").scrollIntoView({ block: "nearest" });
}

function neighbour(step) {
  const item = shown?.tile.parentElement;
  return (step > 0 ? item?.nextElementSibling : item?.previousElementSibling)?.firstElementChild;
}

function remarks({ in_domain, frame, frames, slices, note }) {
  return [
    !in_domain && "This does not look like a kind of image that the model knows.",
    frames > 1 && `Frame ${frame} of ${frames}.`,
    slices > 1 && `A series of ${slices} files.`,
    note && `${note[0].toUpperCase()}${note.slice(1)}.`,
  ].filter(Boolean).join(" ");
}

function showAnswer() {
  const { result, file } = shown;
  shown.cuis = [...(result.correction?.cuis ?? result.concepts.map(({ cui }) => cui))];
  byId("remarks").textContent = remarks(result);
  byId("force").hidden = result.in_domain || !file || result.concepts.length > 0;
  byId("caption").value = result.correction?.caption ?? result.caption ?? "";
  byId("reference").hidden = !result.reference_caption;
  byId("reference").lastElementChild.textContent = result.reference_caption;
  showAttributes(result);
  showConcepts();
  showSaved(result.correction);
}

function showSaved(isSaved) {
  byId("save").textContent = isSaved ? "Save again" : "Accept";
  byId("saved").textContent = isSaved ? "Saved" : "";
  byId("withdraw").hidden = !isSaved;
}

function showEdited() {
  byId("save").textContent = "Save correction";
  byId("saved").textContent = "Not saved yet";
}

// `heat` is the query of a heat map, such as concept=C0040405.
function showPicture(heat = null, name = "") {
  const path = `api/images/${shown.result.key}`;
  byId("picture").src = heat ? `${path}/heat?${heat}` : `${path}/picture`;
  byId("picture").alt = heat ? `Heat map for ${name}` : "The image being described";
  byId("legend").textContent = heat ? `Red to yellow marks what speaks most for ${name}.` : "";
  for (const button of document.querySelectorAll(".concept, .value")) button.ariaPressed = String(button.value === heat);
}

function heatButton(className, query, name, ...details) {
  const button = element("button", { type: "button", className, value: String(new URLSearchParams(query)) }, name, ...details);
  button.onclick = () => showPicture(button.ariaPressed === "true" ? null : button.value, name);
  return button;
}

function showAttributes({ attributes, organs, flags }) {
  const button = (name, value, ...details) => heatButton("value", { attribute: `${name}=${value}` }, value, ...details);
  const rows = Object.entries(attributes).map(([name, { value, score, source }]) => {
    const basis = () => element("small", {}, source === "image" ? score.toFixed(2) : source);
    return [name, value?.split(";").map((each) => button(name, each, basis())) ?? [element("small", {}, "unsure")]];
  });
  rows.push(["organs", organs.map((each) => button("organs", each))]);
  rows.push(["flags", flags.map((each) => (HEADER_FLAGS.includes(each) ? element("span", {}, each) : button("flags", each)))]);
  const filled = rows.filter(([, values]) => values.length);
  byId("attributes").replaceChildren(...filled.flatMap(([name, values]) => [element("dt", {}, name), element("dd", {}, ...values)]));
  byId("attribute-part").hidden = !filled.length;
}

function conceptItem(cui) {
  const name = names.get(cui) ?? cui;
  const score = shown.result.concepts.find((each) => each.cui === cui)?.score;
  const bar = score === undefined ? [] : [element("progress", { value: score, ariaHidden: "true" })];
  const details = [element("small", {}, cui), ...bar, element("small", {}, score?.toFixed(2) ?? "added")];
  const pick = heatButton("concept", { concept: cui }, name, ...details);
  pick.disabled = score === undefined;
  const remove = element("button", { type: "button", ariaLabel: `Remove ${name}`, title: "Remove" }, "×");
  remove.onclick = () => editConcepts(shown.cuis.filter((each) => each !== cui));
  return element("li", {}, pick, remove);
}

function showConcepts() {
  byId("concepts").replaceChildren(...shown.cuis.map(conceptItem));
  showPicture();
}

function editConcepts(cuis) {
  shown.cuis = [...new Set(cuis)];
  showConcepts();
  showEdited();
  byId("new-concept").focus();
}

function addConcept() {
  const input = byId("new-concept");
  const text = input.value.trim().toUpperCase();
  const cui = text.match(/\bC\d{4,12}\b/)?.[0] ?? [...names].find(([, name]) => name.toUpperCase() === text)?.[0];
  input.setCustomValidity(cui ? "" : "Pick a concept from the list, or type its CUI.");
  if (!input.reportValidity()) return;
  input.value = "";
  editConcepts([...shown.cuis, cui]);
}

export function applyQuiz(hide = byId("quiz").checked) {
  if (!shown) return;
  byId("question").hidden = !hide;
  byId("answer").hidden = byId("similar-cases").hidden = hide;
  byId("case-name").textContent = hide ? "Quiz" : shown.result.id;
  if (hide) showPicture();
}

byId("answer").onsubmit = async (event) => {
  event.preventDefault();
  const body = JSON.stringify({ cuis: shown.cuis, caption: byId("caption").value });
  await api(`images/${shown.result.key}/correction`, { method: "PUT", body, headers: { "Content-Type": "application/json" } });
  showSaved(true);
  await refreshStatus();
};
byId("withdraw").onclick = async () => {
  await api(`images/${shown.result.key}/correction`, { method: "DELETE" });
  shown.result.correction = null;
  showAnswer();
  byId("save").focus();
  await refreshStatus();
};
byId("reveal").onclick = () => {
  applyQuiz(false);
  byId("case").focus({ preventScroll: true });
};
byId("force").onclick = () => open(shown.result, shown.file, shown.tile, true);
byId("add").onclick = addConcept;
byId("caption").oninput = showEdited;
byId("new-concept").oninput = (event) => event.target.setCustomValidity("");
byId("new-concept").onkeydown = (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  addConcept();
};
byId("previous").onclick = () => neighbour(-1)?.click();
byId("next").onclick = () => neighbour(1)?.click();
byId("case").onkeydown = ({ key, target }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step && !target.matches("input, textarea")) neighbour(step)?.click();
};
