"""Errors that a user can mend."""


class UserError(Exception):
    """A mistake in an input or option. The message names the cause, and the fix if any."""


def require(condition: object, message: str) -> None:
    """Raise `UserError(message)` unless the condition holds."""
    if not condition:
        raise UserError(message)
