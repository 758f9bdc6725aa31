"""Keeping users' text out of the log."""

import logging
import traceback

from adaptmt.serving.server.limits import RefusalError

log = logging.getLogger(__name__)


def failure_of(error: Exception) -> RefusalError:
    """Log where an error was raised, without its message, which may quote a request."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("a request failed with %s:\n%s", type(error).__name__, frames)
    return RefusalError(500, f"the server failed with {type(error).__name__}. See its log.")
