// Teaching a label of one's own.

import { button, byId, element } from "./dom.js";
import { download } from "./downloads.js";
import { go, watch } from "./store.js";

const teach = (name) => go({ label: name, order: name ? `useful:${name}` : "match" });

watch(["found", "label"], ({ found, label, of }) => {
  const labels = found.labels.map(({ name, found: count }) => element(
    "li",
    { className: "row" },
    button(name, () => teach(name === label ? "" : name), { ariaPressed: String(name === label) }),
    count !== null && button("Save as a model", () => download("model.zip", { name, of }), { className: "link" }),
  ));
  byId("labels").replaceChildren(...labels);
  const verdict = found.labels.find(({ name }) => name === label)?.verdict ?? "Mark a few cases yes, and a few no. A search may help to find the first.";
  byId("verdict").replaceChildren(...(label ? [element("strong", {}, `${label}: `), verdict, " ", button("Stop marking", () => teach(""), { className: "link" })] : []));
  byId("teach").hidden = of === "corrections";
});

byId("new-label").onsubmit = (event) => {
  event.preventDefault();
  teach(byId("label-name").value.trim());
  event.target.reset();
};
