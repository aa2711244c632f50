"""One file for each format that `radgloss export` writes. A new one is added to TARGETS."""

from radgloss.exports.targets import corpus, dicom_sr, fhir, fiftyone

TARGETS = {"corpus": corpus.TARGET, "fiftyone": fiftyone.TARGET, "dicom-sr": dicom_sr.TARGET, "fhir": fhir.TARGET}
