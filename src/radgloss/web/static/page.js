// Uploads, the gallery and quiz mode.

import { applyQuiz, loadVocabulary, tile } from "./case.js";
import { api, byId, describe, refreshStatus, report } from "./shared.js";

const PAGE_SIZE = 24;
const UPLOADS_AT_ONCE = 4;
let query = "";
let nextOffset = 0;

addEventListener("unhandledrejection", ({ reason }) => report(reason));
const started = Promise.all([refreshStatus(), loadVocabulary()]);

async function upload(files) {
  const [{ max_upload_bytes: limit }] = await started;
  const send = async (file) => {
    if (file.size > limit) throw new Error(`${file.name}: is over the upload limit of ${limit / 2 ** 20} MB`);
    return tile(await describe(file), file);
  };
  byId("failures").replaceChildren();
  let first = null;
  for (let done = 0; done < files.length; done += UPLOADS_AT_ONCE) {
    byId("status").textContent = `Describing ${done + 1} of ${files.length}…`;
    const items = await Promise.all(files.slice(done, done + UPLOADS_AT_ONCE).map((file) => send(file).catch(report)));
    byId("uploads").append(...items.filter(Boolean));
    if (!first) (first = items.find(Boolean))?.firstElementChild.click();
  }
  byId("status").textContent = "";
}

async function showResults(offset) {
  const asked = query;
  byId("more").disabled = true;
  // A page is short where files have changed since they were indexed, so only an empty next page marks the end.
  const page = (from) => api(`search?${new URLSearchParams({ q: asked, k: PAGE_SIZE, offset: from })}`);
  const [results, following] = await Promise.all([page(offset), page(offset + PAGE_SIZE)]);
  if (asked !== query) return;
  byId("results")[offset ? "append" : "replaceChildren"](...results.map((result) => tile(result)));
  nextOffset = offset + PAGE_SIZE;
  byId("nothing").hidden = offset + results.length > 0;
  Object.assign(byId("more"), { hidden: !following.length, disabled: false });
}

byId("files").onchange = ({ target }) => {
  upload([...target.files]);
  target.value = "";
};
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name === "drop") upload([...event.dataTransfer.files]);
  });
}
byId("search").onsubmit = (event) => {
  event.preventDefault();
  query = byId("query").value;
  return showResults(0);
};
byId("more").onclick = () => showResults(nextOffset);
byId("quiz").onchange = () => {
  document.body.classList.toggle("quiz", byId("quiz").checked);
  applyQuiz();
};
byId("quiz").onchange();

const [{ indexed }] = await started;
byId("no-index").hidden = indexed > 0;
if (indexed) {
  byId("gallery").hidden = false;
  byId("gallery-title").textContent = `Gallery of ${indexed.toLocaleString("en")} images`;
  await showResults(0);
}
