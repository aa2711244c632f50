"""The figures that are embedded in a PDF."""

import atexit
import io
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any

from radgloss.cases.limits import MAX_PAGES, check_size
from radgloss.errors import InputError

LEAST_SIDE = 100  # smaller pictures are logos and icons
_PDFIUM = threading.Lock()  # it allows one thread at a time


@lru_cache(maxsize=4)
def _document(open_file: Callable[[], IO[bytes]], _version: object) -> Any:
    import pypdfium2

    atexit.unregister(_document.cache_clear)
    atexit.register(_document.cache_clear)  # before PDFium's own handler, which complains of open documents
    try:
        return pypdfium2.PdfDocument(open_file(), autoclose=True)
    except pypdfium2.PdfiumError as error:
        is_locked = "password" in str(error).lower() or "security" in str(error).lower()
        raise InputError("the PDF is encrypted" if is_locked else "the PDF is truncated or damaged") from None


def _pictures(page: Any) -> list[Any]:
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

    return [each for each in page.get_objects([FPDF_PAGEOBJ_IMAGE]) if min(each.get_px_size()) >= LEAST_SIDE]


@dataclass(frozen=True, slots=True)
class Figure:
    open_file: Callable[[], IO[bytes]]
    version: object
    page: int  # this and the next count from 1
    number: int

    def read_bytes(self) -> bytes:
        with _PDFIUM:
            page = _document(self.open_file, self.version)[self.page - 1]
            try:
                picture = _pictures(page)[self.number - 1]
                check_size(*picture.get_px_size())
                bitmap = picture.get_bitmap(render=True)
                image = bitmap.to_pil().convert("RGBA").rotate(-page.get_rotation(), expand=True)
                bitmap.close()
            finally:
                page.close()
        image.save(file := io.BytesIO(), "PNG", compress_level=1)
        return file.getvalue()


def figures_in(open_file: Callable[[], IO[bytes]], version: object) -> list[Figure]:
    with _PDFIUM:
        document, figures = _document(open_file, version), []
        if len(document) > MAX_PAGES:
            raise InputError(f"{len(document):,} pages is over the limit of {MAX_PAGES:,}")
        for number, page in enumerate(document, 1):
            figures += [Figure(open_file, version, number, at + 1) for at in range(len(_pictures(page)))]
            page.close()
    return figures
