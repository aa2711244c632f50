// The search box and its results.

import { edit, loadMore, toggleSelected } from "./actions.js";
import { button, byId, counted, element, option } from "./dom.js";
import { go, state, watch } from "./store.js";

const tiles = new WeakMap(); // by hit, so that a longer list keeps its pictures

export function markButtons(hit) {
  const said = hit.attributes[state.label];
  return ["yes", "no"].map((value) => {
    const isMarked = said?.source === "user" && said.value === value;
    const mark = () => edit([hit.key], { marks: { [state.label]: isMarked ? null : value === "yes" } });
    return button(value, mark, { className: "mark", ariaPressed: String(isMarked), ariaLabel: `Mark ${hit.id} ${value}` });
  });
}

export function tile(hit) {
  const picture = element("img", { loading: "lazy", alt: "", src: `api/images/${hit.key}/picture?side=320` });
  const text = (!hit.corrected && hit.reference_caption) || hit.caption || hit.note || "Not a radiology image";
  const open = button(picture, () => go({ open: hit.key }), { className: "tile", ariaLabel: `Open ${hit.id}` });
  open.append(element("small", { className: "id" }, hit.id, hit.corrected && " · corrected"), element("small", {}, text));
  return element("li", {}, open);
}

function result(hit) {
  if (tiles.get(hit)?.dataset.label !== state.label) {
    const item = tile(hit);
    item.append(element("input", { type: "checkbox", ariaLabel: `Select ${hit.id}`, onchange: () => toggleSelected(hit.key) }));
    if (state.label) item.append(element("div", { className: "row" }, ...markButtons(hit)));
    item.dataset.label = state.label;
    tiles.set(hit, item);
  }
  tiles.get(hit).querySelector("input").checked = state.selection.has(hit.key);
  return tiles.get(hit);
}

watch(["found", "selection", "label"], ({ found, loaded }) => {
  const [list, items] = [byId("results"), found.hits.map(result)];
  items.forEach((item, at) => (list.children[at] ? list.children[at] === item || list.children[at].replaceWith(item) : list.append(item)));
  while (list.children.length > items.length) list.lastChild.remove();
  byId("total").textContent = counted(found.total, "case");
  byId("reading").textContent = found.reading;
  byId("reading").className = found.unmatched.length ? "warning" : "";
  byId("more").hidden = loaded >= found.total;
});

watch(["q"], ({ q }) => (byId("query").value = q));

watch(["status", "order", "label", "of"], ({ order, label, of }) => {
  const own = label ? [option(`useful:${label}`, "Most useful to mark"), option(`likeliest:${label}`, `Likeliest: ${label}`)] : [];
  byId("order").replaceChildren(option("match", "Best match"), option("least-sure", "Least sure first"), ...own);
  byId("order").value = order;
  byId("order").hidden = byId("select-all").hidden = of === "corrections";
});

watch(["status", "of"], ({ status, of }) => {
  const counts = { index: ["Index", status.indexed], dropped: ["Dropped", status.dropped], corrections: ["Corrections", status.corrections] };
  const tabs = Object.entries(counts).filter(([name, [, count]]) => count || name === of).map(([name, [title, count]]) => {
    const show = () => go({ of: name, q: "", where: [], order: "match", label: "" });
    return button(`${title} ${count.toLocaleString("en")}`, show, { ariaPressed: String(name === of) });
  });
  byId("collections").replaceChildren(...tabs);
  byId("gallery").hidden = byId("side").hidden = !counts[of]?.[1];
});

byId("search").onsubmit = (event) => {
  event.preventDefault();
  go({ q: byId("query").value });
};
byId("order").onchange = ({ target }) => go({ order: target.value });
byId("more").onclick = loadMore;
new IntersectionObserver(([{ isIntersecting }]) => isIntersecting && loadMore(), { rootMargin: "600px" }).observe(byId("more"));
