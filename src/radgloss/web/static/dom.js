// Building elements. Text is only ever added as text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export const button = (text, onclick, properties = {}) => element("button", { type: "button", onclick, ...properties }, text);

export const option = (value, text = value) => element("option", { value }, text);

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Replaces a node's children, and gives the focus to the successor of the one that had it.
export function refill(node, children) {
  const focused = node.contains(document.activeElement) && document.activeElement.name;
  node.replaceChildren(...children.filter(Boolean));
  if (focused) node.querySelector(`[name="${CSS.escape(focused)}"]`)?.focus();
}

// Shown over everything else. An error stays until it is dismissed.
export function notify(text, action = null) {
  const item = element("li", { className: action ? "done" : "error" }, element("span", {}, text), action);
  item.append(button("×", () => item.remove(), { ariaLabel: "Dismiss" }));
  if (action) byId("notices").querySelector(".done")?.remove();
  if (action) setTimeout(() => item.remove(), 8000);
  byId("notices").append(item);
}
