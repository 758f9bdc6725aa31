"""The error that users see as a message, without a traceback."""


class AdaptmtError(ValueError):
    """A problem that the user can fix. The message names the place and the cause."""


def require_positive(settings: object, *names: str) -> None:
    """Check settings that are either unset or above zero."""
    for name in names:
        value = getattr(settings, name)
        require(value is None or value > 0, f"{name} must be above 0, not {value}")


def require(condition: bool, message: str) -> None:
    if not condition:
        raise AdaptmtError(message)
