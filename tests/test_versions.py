"""The project names one Python, and the part that runs on GPU images also suits an older one."""

import inspect
import os
import pydoc
import re
import sys
import tomllib
from pathlib import Path

import pytest
from ruff import find_ruff_bin

import adaptmt
import shell
from shell import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_every_file_names_the_same_python():
    version = (ROOT / ".python-version").read_text().strip()
    assert version == "{}.{}".format(*sys.version_info)
    assert PROJECT["project"]["requires-python"] == f"=={version}.*"
    assert PROJECT["tool"]["mypy"]["python_version"] == version
    assert f"--python {version} " in (ROOT / "cluster.yaml").read_text()
    assert f"FROM python:{version}-" in (ROOT / "Dockerfile").read_text()
    assert f"Python {version}" in (ROOT / "README.md").read_text()


def test_the_pins_name_no_address():
    assert "://" not in (ROOT / "constraints.txt").read_text()


def test_ruff_refuses_newer_syntax_in_all_that_the_gpu_code_imports():
    listing = (
        "import sys, conftest, test_gpu, gpu\n"
        "for each in list(sys.modules.values()): print(vars(each).get('__file__'))"
    )
    folders = [ROOT / name for name in PROJECT["tool"]["pytest"]["pythonpath"]]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders))}
    imported = shell.call(sys.executable, "-c", listing, env=environment).stdout.splitlines()
    ours = [path for path in map(Path, imported) if any(map(path.is_relative_to, folders))]
    assert ROOT / "platform/adaptmt/decoding/search.py" in ours
    for path in ours:
        ruff = find_ruff_bin(), "check", "--stdin-filename", path
        assert "on Python 3.12" in shell.call(*ruff, input='t""\n', ok=False, cwd=ROOT).stdout


@pytest.mark.parametrize("function", ["export", "load", "read_pairs", "read_results", "run"])
def test_help_shows_each_function_with_its_parameters(function):
    """Python evaluates annotations when asked, and some names are imported only for mypy."""
    first, *_ = inspect.signature(getattr(adaptmt, function)).parameters
    assert re.search(rf"{function}\(\s*{first}:", pydoc.plain(pydoc.render_doc(adaptmt)))
