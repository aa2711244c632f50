"""The errors that users are meant to read."""

from collections.abc import Collection
from importlib.util import find_spec
from itertools import islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class RadglossError(Exception):
    """Its message names the input and the cause."""

    exit_code = 1


class InputError(RadglossError):
    """A file's content cannot be used."""


class NotAnImageError(InputError):
    """A file that never claimed to hold a picture, such as a DICOM report."""


class UsageError(RadglossError):
    """The call itself is wrong."""

    exit_code = 2


def require_extra(extra: str, purpose: str, *modules: str, error: type[RadglossError] = UsageError) -> None:
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        raise error(f'{purpose} needs {", ".join(missing)}. In the radgloss checkout, run: pip install ".[{extra}]"')


def counted(items: Collection[object], noun: str, shown: int = 5) -> str:
    """For example, '7 missing ids (a, b, c, d, e, ...)'."""
    examples = ", ".join(str(item) for item in islice(items, shown))
    return f"{len(items):,} {noun}{'' if len(items) == 1 else 's'} ({examples}{', ...' if len(items) > shown else ''})"


def list_faults(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {'unknown key' if fault['type'] == 'extra_forbidden' else fault['msg']}"
        for fault in error.errors()[:5]
    )
