import gzip
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from compression import zstd
from functools import partial
from select import select

import pytest

import shell
from adaptmt.errors import AdaptmtError
from adaptmt.retrieval import shard
from adaptmt.retrieval.datastore import Datastore
from shell import ROOT, adaptmt, command
from small_sample import SAMPLE
from tiny_models import PAIRS

SHORT = "--max-length-ratio=1.5"  # a tiny model often runs to the limit


@pytest.fixture(scope="module")
def direction(model_folder):
    return ["--model", model_folder("marian"), "--src", "en", "--tgt", "de"]


def imported_by(code):
    listing = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules)"
    return set(shell.call(sys.executable, "-c", listing).stdout.split())


def test_help_imports_no_torch():
    modules = imported_by("from adaptmt.cli.main import app; app(['run', '--help'])")
    assert "typer" in modules and "torch" not in modules


def test_the_core_imports_without_ray_mlflow_or_faiss():
    modules = imported_by("import adaptmt.training.loop, adaptmt.retrieval.scorer")
    assert "torch" in modules and not modules & {"ray", "mlflow", "faiss", "langcodes"}


def test_translate_gives_a_line_for_a_line_from_a_file_or_a_pipe(direction, tmp_path):
    text = f"\ufeff{PAIRS[0][0]}\r\n\r\n{PAIRS[1][0]}"
    (tmp_path / "in.gz").write_bytes(gzip.compress(text.encode("utf-16-le")))
    (tmp_path / "in.zst").write_bytes(zstd.compress(text.encode()))
    adaptmt("translate", *direction, "-i", tmp_path / "in.gz", "-o", tmp_path / "out.zst")
    command("translate", *direction, "-i", tmp_path / "in.zst", "-o", tmp_path / "out.gz")
    piped = adaptmt("translate", *direction, input=text).stdout
    assert piped == gzip.decompress((tmp_path / "out.gz").read_bytes()).decode()
    assert piped == zstd.decompress((tmp_path / "out.zst").read_bytes()).decode()
    assert [bool(line) for line in piped.splitlines()] == [True, False, True]


def test_translate_prints_nothing_but_the_translation(direction):
    done = adaptmt("translate", *direction, input="12 -\n")
    assert (done.stdout, done.stderr) == ("12 -\n", "")


def test_a_quick_exit_still_runs_the_libraries_handlers():
    script = """
import atexit, sys
from adaptmt.cli import main as cli
cli.app = lambda **_: sys.exit(atexit.register(print, "tidied up", end="") and 0)
cli.main()
"""
    assert shell.call(sys.executable, "-c", script).stdout == "tidied up"


def test_sigterm_leaves_no_draft(direction, tmp_path):
    translate = [*shell.ADAPTMT, "translate", *direction, "-o", tmp_path / "out"]
    with subprocess.Popen(translate, stdin=subprocess.PIPE) as process:
        shell.wait_for(lambda: list(tmp_path.iterdir()))
        process.terminate()
        assert process.wait() == 143
    assert list(tmp_path.iterdir()) == []


def test_translate_answers_a_line_before_the_next_is_written(direction):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([*shell.ADAPTMT, "translate", *direction], **pipes) as process:
        for line in ("12", "{0}"):
            print(line, "-", file=process.stdin, flush=True)
            assert select([process.stdout], [], [], shell.TIMEOUT)[0]
            assert process.stdout.readline() == f"{line} -\n"
        assert process.communicate("1\n" * 9000)[0] == "1\n" * 9000


def test_a_failed_translation_leaves_an_earlier_output_as_it_was(direction, tmp_path):
    (tmp_path / "in").write_bytes(b"fine\n\xff\n")
    (tmp_path / "out").write_text("earlier")
    done = adaptmt("translate", *direction, "-i", tmp_path / "in", "-o", tmp_path / "out", ok=False)
    assert "in, line 2: not UTF-8" in done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"in", "out"}
    assert (tmp_path / "out").read_text() == "earlier"


def test_a_datastore_is_built_with_faiss_and_used(
    direction, model_folder, tmp_path, without_ray, monkeypatch
):
    data, out = tmp_path / "domain", tmp_path / "store"
    data.mkdir()
    pairs = [
        (f"{a[0]} {b[0]}", f"{a[1]} {b[1]}") for a, b in itertools.product(PAIRS[30:60], PAIRS[:12])
    ]
    for side, language in enumerate(("en", "de")):
        (data / f"train.{language}").write_text("".join(f"{p[side]}\n" for p in pairs), "utf-8")
    build = ["datastore", "build", *direction, "--data", data, "--out", out]
    report = command(*build)
    store = Datastore.open(out)
    assert store.index and store.gate and store.index_report.recall > 0.5
    assert {path.name for path in out.iterdir()} == {
        "build.json", "datastore.json", "index.faiss", "shards", "sources", "codes",
        "gate.safetensors", "space.safetensors",
    }  # fmt: skip
    # With no dev files some pairs were held out for fitting, and none may be lost to that.
    assert sorted(pair for each in store.shards for pair in shard.read_pairs(each)) == sorted(pairs)

    # The tiny model hardly reads its source, and can say these sentences only by retrieval.
    stored = tuple(target for _, target in PAIRS[30:60])
    (tmp_path / "in").write_text(pairs[0][0], "utf-8")
    translate = partial(command, "translate", *direction, SHORT, "-i", tmp_path / "in")
    assert translate("--datastore", out).startswith(stored)
    assert not translate().startswith(stored)

    assert command(*build) == report
    with pytest.raises(AdaptmtError, match="already holds another datastore"):
        command(*build, "--k=2")
    with pytest.raises(AdaptmtError, match="is not empty"):
        command(*build, "--out", data)
    other = ["--model", model_folder("t5"), "--datastore", out]
    refusal = adaptmt("translate", *direction, *other, input="", ok=False).stderr
    assert "other weights" in refusal

    # The refusal's command rebuilds it for the other model, post-edits and all.
    command("datastore", "add", out, "--source=Salt.", "--target=Salz {fein}.")
    rebuild = shlex.split(refusal.partition("pairs: adaptmt ")[2])
    monkeypatch.chdir(tmp_path)
    command(*rebuild)
    other[-1] = tmp_path / rebuild[-1]
    (tmp_path / "in").write_text("Salt.")
    assert translate(*other) == "Salz {fein}.\n"
    assert set(Datastore.open(other[-1]).origins) == set(Datastore.open(out).origins)
    assert Datastore.open(out).origins[0].file == str(data / "train")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("domains=[missing]", "missing/train.de: No such file"),
        ("domains=[unequal]", "train.en has 70 lines but"),
        ("train.stpes=1", "Did you mean 'train.steps'?"),
        ("tgt=xx", "The model has: en to de"),
    ],
)
def test_a_bad_job_fails_with_its_cause(model_folder, tmp_path, override, message):
    for name in ("fine", "missing", "unequal"):
        shutil.copytree(SAMPLE / "recipes", tmp_path / "data" / name)
    (tmp_path / "data/missing/train.de").unlink()
    (tmp_path / "data/unequal/train.de").write_text("Eine Zeile.\n")
    job = [ROOT / "jobs/scd.yaml", f"model={model_folder('t5')}", f"data={tmp_path / 'data'}"]
    with pytest.raises(AdaptmtError, match=re.escape(message)):
        command("run", *job, "domains=[fine]", f"output={tmp_path / 'out'}", override)


@pytest.mark.slow
def test_more_workers_than_the_cluster_has_are_refused(model_folder, tmp_path):
    job = [ROOT / "jobs/scd.yaml", f"model={model_folder('t5')}", "train.batches_per_step=5000"]
    done = adaptmt("run", *job, "resources.workers=5000", cwd=tmp_path, ok=False)
    assert "the cluster can give only" in done.stderr


def test_a_cluster_that_is_not_there_fails_at_once(model_folder, tmp_path):
    environment = os.environ | {"RAY_ADDRESS": f"127.0.0.1:{shell.free_port()}"}
    job = [ROOT / "jobs/scd.yaml", f"model={model_folder('t5')}"]
    done = adaptmt("run", *job, cwd=tmp_path, env=environment, ok=False)
    assert "cannot join the Ray cluster at 127.0.0.1" in done.stderr
