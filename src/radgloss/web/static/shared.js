// Calls to the API, and building elements. Text is only ever added as text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export async function api(path, options = {}) {
  const response = await fetch(`api/${path}`, options);
  if (response.status === 503) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    return api(path, options);
  }
  const answer = response.status === 204 ? null : await response.json();
  if (!response.ok) throw new Error(answer.detail[0]?.msg ?? answer.detail);
  return answer;
}

export function describe(file, force = false) {
  return api(`describe?${new URLSearchParams({ name: file.name, force })}`, { method: "POST", body: file });
}

export function report(error) {
  byId("failures").append(element("li", {}, error.message));
}

export async function refreshStatus() {
  const status = await api("status");
  byId("export").hidden = !status.corrections;
  byId("export").textContent = `Export ${status.corrections} correction${status.corrections === 1 ? "" : "s"}`;
  return status;
}
