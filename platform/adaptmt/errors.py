"""The error that users see as a message, without a traceback."""


class AdaptmtError(ValueError):
    """A problem that the user can fix. The message names the place and the cause."""


class DamagedError(AdaptmtError):
    """A file of ours is no longer as it was written."""


class StorageError(AdaptmtError):
    """The fault is the disk's or the bucket's, and not that of the work at hand."""


class WorkerError(AdaptmtError):
    """A failure whose details are in Ray's log."""


def require_positive(settings: object, *names: str) -> None:
    """Check settings that are either unset or above zero."""
    for name in names:
        value = getattr(settings, name)
        require(value is None or value > 0, f"{name} must be above 0, not {value}")


def require_not_negative(settings: object, *names: str) -> None:
    for name in names:
        require(getattr(settings, name) >= 0, f"{name} must not be negative")


def require(condition: bool, message: str) -> None:
    if not condition:
        raise AdaptmtError(message)
