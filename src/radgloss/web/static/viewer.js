// The open case's picture, its slices and heat maps, and stepping between cases.

import { placeOf, step } from "./actions.js";
import { address } from "./api.js";
import { byId, element, notify } from "./dom.js";
import { tile } from "./gallery.js";
import { go, state, update, watch } from "./store.js";

let wanted = null; // the picture that is on its way

const depthOf = ({ slices, frames }) => (slices > 1 ? slices : frames);
const sliceOf = ({ shown, slice }) => slice ?? Math.floor(depthOf(shown) / 2) + 1;

export function scroll(by) {
  if (state.shown && depthOf(state.shown) > 1) update({ slice: Math.min(Math.max(sliceOf(state) + by, 1), depthOf(state.shown)) });
}

// Another case's picture goes at once. Another slice's stays until the next has come, so that scrolling does not flicker.
function showPicture({ open, slice, heat }) {
  const source = address(`api/images/${open}/${heat ? "heat" : "picture"}`, { ...heat?.query, slice });
  if (byId("frame").dataset.key !== open) byId("frame").replaceChildren();
  byId("frame").dataset.key = open;
  if (!open) return;
  const picture = (wanted = element("img", { id: "picture", src: source, alt: heat ? `Heat map for ${heat.name}` : "The open case" }));
  if (heat) byId("legend").textContent = `Drawing the heat map for ${heat.name}…`;
  picture.onload = () => {
    if (picture !== wanted || open !== state.open) return;
    byId("frame").replaceChildren(picture);
    byId("legend").textContent = heat ? `Red to yellow marks what speaks most for ${heat.name}.` : "";
  };
  picture.onerror = async () => {
    if (picture !== wanted) return;
    byId("frame").replaceChildren();
    notify((await fetch(source).then((response) => response.json()).catch(() => null))?.detail ?? "The picture could not be loaded.");
    if (heat) update({ heat: null });
  };
}

watch(["open", "slice", "heat"], showPicture);

watch(["open"], ({ open }) => {
  const wasOpen = !byId("case").hidden;
  byId("case").hidden = !open;
  byId("page").inert = Boolean(open);
  byId("legend").textContent = "";
  if (open && !wasOpen) byId("case").focus();
});

watch(["open", "shown", "found", "quiz", "revealed", "selection"], ({ open, shown, found, quiz, revealed, selection }) => {
  const place = placeOf(open);
  byId("case-name").textContent = quiz && !revealed ? "Quiz" : (shown?.id ?? "…");
  byId("place").textContent = (place < 0 ? "" : `${place + 1} of ${found.total.toLocaleString("en")}`) + (selection.has(open) ? " · selected" : "");
  byId("previous").disabled = place <= 0;
  byId("next").disabled = place < 0 || place + 1 >= found.total;
});

watch(["shown", "slice"], ({ shown }) => {
  byId("scroll").hidden = !shown || depthOf(shown) < 2;
  if (!shown) return;
  const [slice, depth] = [sliceOf(state), depthOf(shown)];
  const span = (!state.quiz || state.revealed) && shown.regions?.find(({ first, last }) => first <= slice && slice <= last);
  Object.assign(byId("slice"), { max: depth, value: slice });
  byId("slice-name").textContent = `${shown.slices > 1 ? "Slice" : "Frame"} ${slice} of ${depth}${span ? `: ${span.region}` : ""}`;
});

watch(["similar"], ({ similar }) => byId("similar").replaceChildren(...similar.map(tile)));

byId("slice").oninput = ({ target }) => update({ slice: target.valueAsNumber });
byId("frame").onwheel = (event) => {
  if (byId("scroll").hidden) return;
  event.preventDefault();
  scroll(Math.sign(event.deltaY));
};
byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
byId("close").onclick = () => go({ open: "" });
