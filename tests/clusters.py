"""Starting the cluster of three_nodes.py."""

import contextlib
import subprocess
import tempfile
from types import SimpleNamespace

import environments
import shell
from adaptmt.executors.environment import private_settings
from shell import ROOT


@contextlib.contextmanager
def three_nodes(home):
    python, environment = environments.without_adaptmt(home / "venv")
    (packages,) = home.glob("venv/lib/*/site-packages")
    (ROOT / "tests/pretend_gpus.py").copy_into(packages)
    (packages / "pretend_gpus.pth").write_text("import pretend_gpus")
    environment |= private_settings(home) | {"RES_OPTIONS": "attempts:0"}  # no name lookups
    del environment["ADAPTMT_CACHE"]
    ports = port, dashboard, agent = [shell.free_port() for _ in range(3)]
    with tempfile.TemporaryDirectory() as temporary:  # short enough for a socket's path
        start = [python, ROOT / "tests/three_nodes.py", home / "caches", *ports]
        environment["RAY_TMPDIR"] = temporary
        options = {"env": environment, "cwd": home, "stdin": subprocess.PIPE, "text": True}
        with shell.background(*start, log=home / "log", **options) as process:

            def answers():
                assert process.poll() is None, (home / "log").read_text()
                return (home / "log").read_text().splitlines().count("done")

            def tell(word):
                before = answers()
                print(word, file=process.stdin, flush=True)
                shell.wait_for(lambda: answers() > before)

            shell.wait_for(lambda: answers() and shell.is_open(agent))
            yield SimpleNamespace(
                python=python,
                home=home,
                process=process,
                tell=tell,
                for_submitting=environment | {"RAY_ADDRESS": f"http://127.0.0.1:{dashboard}"},
                for_joining=environment | {"RAY_ADDRESS": f"127.0.0.1:{port}"},
            )
