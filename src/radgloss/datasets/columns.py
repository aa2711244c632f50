"""What each column of a table holds."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from radgloss.errors import InputError
from radgloss.ontology.attributes import ONTOLOGY
from radgloss.schema import LISTED_ATTRIBUTES

CUI = re.compile(r"C\d+")
_CUI_BREAK = re.compile(r"""[\s;,|\[\]'"]+""")
_REFERENCE = r"references?|refs?|true|truth|groundtruth|gt|gold|targets?|actual|original"
_PREDICTION = r"predicted|predictions?|preds?|generated|hypothes[ie]s|hyps?|outputs?|model|draft"
_WHOSE = rf"(?:{_REFERENCE}|{_PREDICTION})"
# By a column's name in lower case, with only the letters kept.
_ROLES = {
    "group": r"(patient|subject|study|article|case|pmc)(id|uid)?|studyinstanceuid|group",
    "file": r"(image|img|picture|figure)?(file|filename|filepath|name|path)|images?|img|picture|figure",
    "id": r"(image|img|file|figure|roco|imageclef\w*)?(id|ids|identifier)",
    "split": r"split|subset|partition",
    "caption": rf"({_WHOSE}|image)?(captions?|text|description){_WHOSE}?|report|legend",
    "cuis": rf"({_WHOSE}|umls|manual)?(cuis?|concepts?|conceptids|labels?|tags){_WHOSE}?",
    "either": rf"(?!model$){_WHOSE}",  # its cells say whether it holds captions or concepts
    "prompt": r"prompts?|instructions?",
    "grounded": r"grounded",
    "in_domain": r"indomain",
    "error": r"error",
}
_KEYS = ("group", "file", "id", "split")


class Choice(NamedTuple):
    """Which columns the user has named, and how they would name one."""

    titles: Sequence[str] = ()
    option: str | None = None
    is_run: bool = False
    only_ids: bool = False


def words_of_cuis(text: str) -> list[str]:
    return [word for word in _CUI_BREAK.split(text.upper()) if word and word != "NAN"]


def holds_cuis(cells: Sequence[str]) -> bool:
    """Mostly CUIs. A few other words are then faults to report, not captions."""
    words = [word for cell in cells for word in words_of_cuis(cell)]
    return sum(bool(CUI.fullmatch(word)) for word in words) > len(words) / 2


def _letters(title: str) -> str:
    return re.sub(r"[^a-z]", "", title.lower()) if len(title) < 60 else ""


def role_of(title: str) -> str | None:
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, _letters(title))), None)


def is_attribute_table(path: Path) -> bool:
    return "attributes" in path.stem.lower()


def is_header(cells: list[str], path: Path, choice: Choice) -> bool:
    roles = {role_of(cell): cell for cell in reversed(cells)}
    # "image1,Caption 1" is data, though its letters spell column names.
    if not roles.keys() & {"id", "file"} or any(re.search(r"\d\s*$", roles[role]) for role in roles.keys() & _KEYS):
        return False
    named = {*ONTOLOGY, *(title.lower() for title in choice.titles)}.intersection(
        cell.strip().lower() for cell in cells
    )
    return bool(roles.keys() & {"caption", "cuis", "either"} or named or (is_attribute_table(path) and len(cells) > 1))


def is_own_output(titles: Sequence[str]) -> bool:
    """Written by `describe`."""
    return "in_domain" in titles or list(titles) == ["id", "path", "error"]


def _value_role(title: str, cells: Sequence[str], choice: Choice) -> str | None:
    """A column of an unknown name in a run may be the prediction, if it holds the same kind of thing."""
    role = role_of(title)
    if role in ("caption", "cuis"):
        return role
    is_meant = role == "either" or title in choice.titles
    if not is_meant and (role or not choice.is_run or not title):
        return None
    is_prose = sum(len(cell.split()) > 2 for cell in cells) > len(cells) / 2
    return "cuis" if holds_cuis(cells) else "caption" if is_meant or is_prose else None


def _value_columns(titles: list[str], cells: Callable[[int], list[str]], path: Path, choice: Choice) -> dict[str, int]:
    roles, columns = [_value_role(title, cells(at), choice) for at, title in enumerate(titles)], dict[str, int]()
    for role in ("caption", "cuis"):
        found = [at for at, own in enumerate(roles) if own == role]
        found = [at for at in found if titles[at] in choice.titles] or found
        if len(found) > 1:
            advice = f"name one with {choice.option}" if choice.option else "rename or delete all but one"
            listed = " or ".join(repr(titles[at]) for at in found)
            raise InputError(
                f"{path}: its {'captions' if role == 'caption' else 'concepts'} could be {listed}; {advice}"
            )
        columns |= {role: found[0]} if found else {}
    return columns


def column_roles(
    header: Sequence[str], cells: Callable[[int], list[str]], path: Path, choice: Choice
) -> tuple[dict[str, int], dict[str, int]]:
    """The columns by role, and those of attributes by name. `cells` gives a sample of one column."""
    titles, roles = [title.strip() for title in header], dict[str, int]()
    for at, title in sorted(enumerate(titles), key=lambda pair: "path" not in pair[1].lower()):
        if (role := role_of(title)) and role != "either":
            roles.setdefault(role, at)
    if is_own_output(titles):
        scored = (title for title in titles if f"{title}_score" in titles or title in LISTED_ATTRIBUTES)
        return roles, {title: titles.index(title) for title in scored}
    known = {title.lower(): at for at, title in enumerate(titles) if title.lower() in ONTOLOGY}
    if is_attribute_table(path):
        keys = {role: at for role, at in roles.items() if role in _KEYS}
        others = (at for at, title in enumerate(titles) if title and at not in (*keys.values(), *known.values()))
        return keys, known | {titles[at]: at for at in others if not titles[at].startswith("Unnamed:")}
    values = {} if choice.only_ids else _value_columns(titles, cells, path, choice)
    others_roles = {role: at for role, at in roles.items() if role not in ("caption", "cuis")}
    return others_roles | values, {} if values else known
