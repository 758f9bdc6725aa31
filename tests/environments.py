"""A Python that has our dependencies, but not this checkout."""

import os
import sysconfig
import venv

import shell


def without_adaptmt(folder):
    """Returns the path of that Python, and the variables to run it with."""
    venv.create(folder, symlinks=True)
    # This lends our packages, but not the editable install among them, itself a .pth file.
    packages = next(folder.glob("lib/*/site-packages"))
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
    python, variables = folder / "bin/python", dict(os.environ)
    variables["PATH"] = f"{python.parent}{os.pathsep}{variables['PATH']}"
    variables.pop("PYTHONPATH", None)
    shell.call(python, "-c", "import adaptmt", ok=False, env=variables, cwd=folder)
    return python, variables


def with_our_wheel(folder):
    python, variables = without_adaptmt(folder)
    shell.call(python, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=shell.ROOT)
    return _installed(python, variables, *folder.glob("*.whl"))


def with_our_last_commit(folder):
    return _installed(*without_adaptmt(folder), f"git+{shell.ROOT.as_uri()}")


def _installed(python, variables, source):
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    shell.call(python, "-m", "pip", "install", *options, source, env=variables)
    return python, variables
