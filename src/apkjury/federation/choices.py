"""Options of the form NAME or NAME:VALUE."""

from collections.abc import Collection

from apkjury.errors import UserError, require
from apkjury.training.settings import require_choice


def parse_choice(option: str, text: str, names: Collection[str]) -> tuple[str, float | None]:
    """The name, and the number after it if there is one."""
    name, colon, value = text.partition(":")
    require_choice(option, name, names)
    if not colon:
        return name, None
    try:
        number = float(value)
    except ValueError:
        raise UserError(f"--{option} {text}: {value!r} is not a number.") from None
    require(0 <= number <= 1e9, f"--{option} {text}: the number must be from 0 to 1e9.")
    return name, number
