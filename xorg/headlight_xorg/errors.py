"""The one error type that reaches users."""


class HeadlightError(Exception):
    """A fault that the user can fix. The message names the cause and the next move."""
