// Taking the matches away.

import { request } from "./api.js";
import { button, byId, element } from "./dom.js";
import { picked, watch } from "./store.js";

// Fetched first, so that a failure is shown on the page and not saved as a file.
export async function download(path, parameters = {}) {
  const response = await request(path, parameters);
  const name = response.headers.get("Content-Disposition").match(/filename="(.+)"/)[1];
  element("a", { href: URL.createObjectURL(await response.blob()), download: name }).click();
}

const link = (text, path, parameters = {}) => button(text, () => download(path, { ...picked(), ...parameters }), { className: "link" });
const group = (title, ...links) => element("p", {}, element("small", {}, title), ...links);

watch(["of", "status"], ({ of, status }) => {
  const matches = [
    group("The matches, as a table", ...["CSV", "JSONL", "Parquet", "HTML"].map((kind) => link(kind, `rows.${kind.toLowerCase()}`))),
    group("For other tools", ...Object.entries({ corpus: "Corpus", fiftyone: "FiftyOne", "dicom-sr": "DICOM SR", fhir: "FHIR" }).map(([format, text]) => link(text, "export", { format }))),
    group("Copies, sorted by", ...["modality", "modality,region", "region,view"].map((by) => link(by.replace(",", " and "), "sorted", { by }))),
    group("The whole collection", link("Audit", "audit.html")),
  ];
  byId("downloads").replaceChildren(
    ...(of === "corrections" ? [] : matches),
    ...(status.corrections ? [group("For training", link("All corrections", "corrections.zip"))] : []),
    element("small", {}, "Burned-in text stays in pictures. DICOM files and reports hold their patients' names."),
  );
});
