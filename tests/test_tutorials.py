"""The tutorials' commands, installed from a wheel or from git, on a tiny model."""

import re
import shlex

import pytest

import environments
import in_process
import shell
from shell import ROOT

pytestmark = pytest.mark.slow

# Jobs get quick settings, and the dashboard is stopped once it has printed its links.
PRELUDE = """
set -e
adaptmt() {
    case $1 in
        sweep) command adaptmt "$@" %s ;;
        ui) timeout 15 adaptmt "$@" || test $? = 124 ;;
        serve) exec adaptmt "$@" ;;
        *) command adaptmt "$@" ;;
    esac
}
"""


@pytest.fixture(scope="module", params=["with_our_wheel", "with_our_last_commit"])
def variables(request, tmp_path_factory):
    return getattr(environments, request.param)(tmp_path_factory.mktemp("venv"))[1] | {
        "no_proxy": "*"
    }


def followed(name, model, variables, folder):
    page = (ROOT / f"docs/tutorial-{name}.md").read_text("utf-8")
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", page))
    script = script.replace("5000", str(shell.free_port())).replace(
        "google-t5/t5-small", str(model)
    )
    quick = shlex.join([*in_process.QUICK, f"model={model}", "scd.beta=0", "train.steps=2"])
    return shell.call("bash", "-c", PRELUDE % quick + script, env=variables, cwd=folder).stdout


def test_a_memory_and_a_glossary_end_in_a_server(model_folder, variables, tmp_path):
    printed = followed("localisation", model_folder("t5"), variables, tmp_path)
    document = (tmp_path / "lease.de.md").read_text("utf-8")
    assert "Die Kündigung bedarf der Schriftform." in document and "Vermieter" in document
    assert (tmp_path / "check.xlsx").exists()
    assert re.findall(r'"translatedText":"(.*?)"', printed) == ["Ihre Mietsache", "Ihr Vertrag"]


def test_three_domains_end_in_a_table(model_folder, variables, tmp_path):
    printed = followed("research", model_folder("t5"), variables, tmp_path)
    rows = shell.results_of(tmp_path / "runs/study")
    assert len({tuple(row["order"]) for row in rows if row["method"] == "scd"}) == 6
    assert re.findall(r"(?m)^(\w+) &", printed) == ["method", "base", "finetune", "scd"]
    assert "viewStateShareKey" in printed
