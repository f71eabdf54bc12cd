"""Keeping text from being run as a formula when a spreadsheet opens a CSV file."""

import re

# Text that already looks guarded gets one more apostrophe, so that reading can always undo one.
FORMULA = r"'*\s*[=+\-@\t\r]"
_FORMULA = re.compile(FORMULA)


def guard(text: str) -> str:
    """The text, behind an apostrophe if a spreadsheet would otherwise run it."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(text: str) -> str:
    """Undo `guard`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
