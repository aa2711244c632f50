"""Entities from MedCAT, for users who hold a UMLS licence and a model pack."""

from collections.abc import Sequence
from pathlib import Path

from radgloss.errors import InputError, require_extra
from radgloss.linking.linker import Entity
from radgloss.progress import track

# The organisers keep only entities of these 127 UMLS semantic types.
_RUNS = "1-2 4-5 7-8 10-26 28-34 37-75 77-83 85-104 109 114 116 120-123 125-127 129-131 167-171 184-185 190-192"
_ENDS = [run.split("-") for run in f"{_RUNS} 194-197 200-201 203-204".split()]
SEMANTIC_TYPES = {f"T{number:03}" for ends in _ENDS for number in range(int(ends[0]), int(ends[-1]) + 1)}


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
        return [
            Entity(each["start"], each["end"], each["cui"])
            for each in found
            if SEMANTIC_TYPES.intersection(each["type_ids"])
        ]
