// Dropped and chosen files go to the server, which describes them by series.

import { refreshStatus, search } from "./actions.js";
import { api } from "./api.js";
import { byId, counted, notify } from "./dom.js";
import { go, state, watch } from "./store.js";

const AT_ONCE = 4;
const ERRORS_SHOWN = 4;

async function filesBelow(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((resolve, reject) => entry.file(resolve, reject))]];
  const [reader, files] = [entry.createReader(), []];
  for (let some; (some = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    files.push(...(await Promise.all(some.map(filesBelow))).flat());
  }
  return files;
}

async function send(files) {
  const [drop, errors, waiting] = [Date.now().toString(36), [], files.values()];
  const limit = state.status.max_upload_bytes;
  let sent = 0;
  const sendRest = async () => {
    for (const [name, file] of waiting) {
      if (file.size > limit) errors.push(`${name}: is over the limit of ${limit / 2 ** 20} MB; use radgloss index`);
      else await api(`dropped/${drop}`, { name }, { method: "PUT", body: file }).catch((error) => errors.push(`${name}: ${error.message}`));
      byId("progress").textContent = `Copied ${++sent} of ${counted(files.length, "file")}…`;
    }
  };
  try {
    await Promise.all(Array.from({ length: AT_ONCE }, sendRest));
    byId("progress").textContent = `Describing ${counted(files.length, "file")}…`;
    if (errors.length < files.length) errors.push(...(await api(`dropped/${drop}`, { panels: byId("panels").checked }, { method: "POST" })));
  } finally {
    byId("progress").textContent = "";
  }
  for (const error of errors.slice(0, ERRORS_SHOWN)) notify(error);
  if (errors.length > ERRORS_SHOWN) notify(`${errors.length - ERRORS_SHOWN} more failed. The audit lists them.`);
  await showNew();
}

async function showNew() {
  const before = state.status.dropped;
  await refreshStatus();
  if (state.status.dropped === before) return;
  const isOne = state.status.dropped === before + 1;
  const last = isOne && (await api("cases", { of: "dropped", k: 1, offset: before })).hits[0];
  go({ of: "dropped", q: "", where: [], order: "match", label: "", open: last ? last.key : "" });
}

for (const id of ["files", "folder"]) {
  byId(id).onchange = ({ target }) => {
    const files = [...target.files].map((file) => [file.webkitRelativePath || file.name, file]);
    target.value = "";
    return send(files);
  };
}
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, async (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name !== "drop") return;
    const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file").map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
    await send((await Promise.all(items.map(([entry, file]) => (entry ? filesBelow(entry) : [[file.name, file]])))).flat());
  });
}
byId("clear").onclick = async () => {
  if (!confirm("Delete radgloss's copies of the dropped files? Your own files and your corrections stay.")) return;
  await api("dropped", {}, { method: "DELETE" });
  await refreshStatus();
  await search();
};
watch(["of", "status"], ({ of, status }) => (byId("clear").hidden = of !== "dropped" || !status.dropped));
