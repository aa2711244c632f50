// Filters, with how many cases each would leave.

import { button, byId, element, refill } from "./dom.js";
import { go, state, watch } from "./store.js";

const LISTS = ["organs", "flags", "concept"]; // ticking two asks for both; of any other, for either
const TITLES = { in_domain: "radiology image", conflict: "header conflict" };
const SHOWN = 8;
const expanded = new Set();

const valuesOf = (name) => state.where.filter((each) => each.startsWith(`${name}=`)).flatMap((each) => each.slice(name.length + 1).split(","));

function toggle(name, value) {
  const values = valuesOf(name).includes(value) ? valuesOf(name).filter((each) => each !== value) : [...valuesOf(name), value];
  const own = LISTS.includes(name) ? values : [values.join(",")].filter(Boolean);
  go({ where: [...state.where.filter((each) => !each.startsWith(`${name}=`)), ...own.map((each) => `${name}=${each}`)] });
}

function facet([name, counts]) {
  const rows = Object.entries(counts).map(([value, count]) => {
    const box = element("input", { type: "checkbox", name: `${name}=${value}`, checked: valuesOf(name).includes(value), onchange: () => toggle(name, value) });
    const leaveOut = button("−", () => go({ where: [...state.where, `${name}!=${value}`] }), { ariaLabel: `Leave out ${name} ${value}`, title: "Leave out" });
    return element("li", {}, element("label", {}, box, element("span", {}, state.names.get(value) ?? value), element("small", {}, count.toLocaleString("en"))), leaveOut);
  });
  const isCut = rows.length > SHOWN && !expanded.has(name);
  const more = isCut && button(`${rows.length - SHOWN} more`, () => render(state, expanded.add(name)), { className: "link" });
  const isTelling = rows.length > 1 || name in state.values || valuesOf(name).length;
  return isTelling && element("fieldset", {}, element("legend", {}, TITLES[name] ?? name), element("ul", {}, ...(isCut ? rows.slice(0, SHOWN) : rows)), more);
}

function render({ found, where, of }) {
  refill(byId("facets"), Object.entries(found.facets).map(facet));
  const remove = (condition) => go({ where: where.filter((each) => each !== condition) });
  byId("chips").replaceChildren(...where.map((each) => button(`${each} ×`, () => remove(each), { className: "chip", ariaLabel: `Remove ${each}` })));
  byId("filters").hidden = of === "corrections";
}

watch(["found", "where"], render);
byId("filters").open = matchMedia("(min-width: 52rem)").matches;
