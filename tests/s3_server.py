"""An S3-compatible server on loopback."""

import contextlib
import sys

import shell


@contextlib.contextmanager
def running(folder):
    """Yields its URL."""
    port = shell.free_port()
    command = [sys.executable, __file__, port]
    with shell.background(*command, log=folder / "log"):
        shell.wait_for(lambda: shell.is_open(port))
        yield f"http://127.0.0.1:{port}"


if __name__ == "__main__":
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import run_simple

    # One request at a time, because moto does not check a condition and write in one go.
    application = DomainDispatcherApplication(create_backend_app)
    run_simple("127.0.0.1", int(sys.argv[1]), application, threaded=False)
