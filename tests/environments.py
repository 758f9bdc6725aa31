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
    install = ["install", "--no-deps", "--no-index", "--ignore-installed", *folder.glob("*.whl")]
    shell.call(python, "-m", "pip", *install, env=variables)
    return python, variables
