"""DICOM files: their headers, their pixel data, and how a viewer shows it."""

from radgloss.privacy import import_without

# pydicom imports GDCM, which takes any importable `dl`, such as a folder of downloads, for Python 2's module.
import_without("pydicom", "dl", "DLFCN")
