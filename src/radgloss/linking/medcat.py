"""Entities from MedCAT, for users who hold a UMLS licence and a model pack."""

from collections.abc import Sequence
from pathlib import Path

from radgloss.errors import InputError, require_extra
from radgloss.linking.linker import Entity
from radgloss.progress import track


class MedCat:
    def __init__(self, pack: Path) -> None:
        require_extra("medcat", "A MedCAT pack", "medcat")
        from medcat.cat import CAT

        try:
            self._cat = CAT.load_model_pack(str(pack))
        except Exception as error:
            raise InputError(f"{pack}: not a readable MedCAT pack ({error})") from error

    def entities(self, captions: Sequence[str]) -> list[list[Entity]]:
        return [self._found_in(text) if text.strip() else [] for text in track(captions, "MedCAT", len(captions))]

    def _found_in(self, text: str) -> list[Entity]:
        found = self._cat.get_entities(text)["entities"].values()
        return [Entity(each["start"], each["end"], each["cui"]) for each in found]
