"""The server's limits, and the error that refuses a request."""

MAX_BODY_BYTES = 2 * 2**20
MAX_SEGMENTS = 4096  # in a request
SHORT_CHARACTERS = 1000  # a request of up to this many never waits for a longer one
# For each replica, and for short and long requests separately.
QUEUED_REQUESTS, QUEUED_CHARACTERS = 64, 1_000_000
# Of a batch. On a CPU that is a few seconds of work.
BATCH_CHARACTERS = {"cpu": 12_000, "gpu": 200_000}


class RefusalError(Exception):
    """Its message goes to the client, and into no log."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message


def refuse_unless(condition: object, status: int, message: str) -> None:
    if not condition:
        raise RefusalError(status, message)
