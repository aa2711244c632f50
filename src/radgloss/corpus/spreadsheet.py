"""Keeps text from running as a spreadsheet formula, reversibly."""

import re

_NEEDS_GUARD = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def guard(text: str) -> str:
    return f"'{text}" if _NEEDS_GUARD.match(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _NEEDS_GUARD.match(text) else text
