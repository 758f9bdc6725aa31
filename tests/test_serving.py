import os
import re
import shutil
import sys
from pathlib import Path

import httpx2
import pytest

import adaptmt
import in_process
import shell
import stores
import tiny_models
from adaptmt import AdaptmtError
from adaptmt.decoding.translator import Translator
from adaptmt.models.model import Model
from adaptmt.runs.job_file import flat_settings
from shell import command
from small_sample import SAMPLE
from tiny_models import PAIRS, SOURCES


def by_its_card(folder, sentences):
    """With transformers alone, by the code that the export tells its users to run."""
    scope = {}
    exec(re.search("(?s)```python\n(.*?)```", (folder / "README.md").read_text())[1], scope)
    return [" ".join(scope["translate"](str(folder), each).split()) for each in sentences]


@pytest.fixture(scope="module")
def run(model_folder, tmp_path_factory):
    output = tmp_path_factory.mktemp("run")
    keys = [f"model={model_folder('t5')}", f"data={SAMPLE}", f"output={output}"]
    keys += ["domains=[recipes,football]", "methods=[base,finetune,adapter,parallel-knn]"]
    return in_process.run(*keys, "knn={tau: 10, lambda: 0.5}", "eval.stages=last")


def test_transformers_gives_an_export_the_same_output(family, model_folder, tmp_path):
    # Tiny models loop, and with this ratio a loop ends at the same length in both.
    settings = {"precision": "fp32", "beam": 3, "max_length_ratio": 99}
    loaded = adaptmt.load(model_folder(family), "en", "de", **settings)
    adaptmt.export(loaded, tmp_path / "out")
    assert by_its_card(tmp_path / "out", SOURCES[:2]) == loaded.translate(SOURCES[:2])
    assert adaptmt.load(tmp_path / "out").package.decode == loaded.package.decode


def test_an_export_keeps_a_source_language_that_is_not_the_tokenizer_s_default(
    model_folder, tmp_path
):
    for family in tiny_models.TARGET_TAG:
        adaptmt.export(adaptmt.load(model_folder(family), "de", "en"), tmp_path / family)
        tokenizer = tiny_models.load(tmp_path / family)[1]
        first = tokenizer.convert_ids_to_tokens(tokenizer("Salz")["input_ids"][0])
        assert first == tiny_models.TARGET_TAG[family]


@pytest.mark.parametrize("method", ["base", "finetune", "parallel-knn"])
def test_an_export_translates_as_its_run_was_scored_wherever_it_lies(run, method, tmp_path):
    row = next(each for each in run.rows if each["method"] == method)
    order = ["--order", ",".join(row["order"])] if row["order"] else []
    command("export", run.output, "--method", method, *order, "--out", tmp_path / "out")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    command("translate", "--model", moved, "-i", run.output / row["sources"], "-o", tmp_path / "de")
    assert (tmp_path / "de").read_bytes() == (run.output / row["hypotheses"]).read_bytes()
    assert len({path.stat().st_mode for path in moved.rglob("*") if path.is_file()}) == 1


def test_any_stage_can_be_chosen_even_if_it_was_not_scored(run):
    finetune = next(each for each in run.plan.runs if each.method == "finetune")
    for stage, system in finetune.systems.items():
        package = adaptmt.load(run.output, method="finetune", stage=stage).package
        assert package.model == system.weights.source(run.store)
    assert len(adaptmt.load(run.output, method="parallel-knn").package.datastores) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Give --method, one of: finetune; adapter; parallel-knn"),
        (["--method=scd"], "has no --method scd. It has: base; finetune"),
        (["--method=finetune", "--stage=3"], "has no stage 3 of finetune"),
        (["--method=finetune", "--stage=0"], "has no stage 0 of finetune"),
        (["--method=adapter"], "Give --order, one of: recipes; football"),
        (["--method=adapter", "--order=recipes"], "transformers would ignore. Export it with"),
    ],
)
def test_an_unclear_choice_lists_the_answers_and_writes_nothing(run, options, message, tmp_path):
    with pytest.raises(AdaptmtError, match=message):
        command("export", run.output, *options, "--out", tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_a_damaged_file_of_an_export_or_a_stage_is_named(run, tmp_path):
    output = run.output.copy(tmp_path / "run")
    command("export", output, "--method=finetune", "--out", tmp_path / "out")
    stage = Path(adaptmt.load(output, method="finetune").package.model.name)
    for model, folder, choice in (
        (tmp_path / "out",) * 2 + ({},),
        (output, stage, {"method": "finetune"}),
    ):
        content = (file := folder / "model.safetensors").read_bytes()
        file.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        with pytest.raises(AdaptmtError, match=f"{file} is missing or fails its checksum"):
            adaptmt.load(model, **choice)


def test_an_export_overwrites_nothing(run, tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(AdaptmtError, match="is not empty"):
        command("export", run.output, "--method=base", "--out", tmp_path)


def test_python_continues_a_job_and_reads_its_results(run):
    settings = {k: x for k, x in flat_settings(run.plan.job).items() if x not in (None, [], {})}
    results = adaptmt.run(shell.ROOT / "jobs/scd.yaml", settings, output=run.output)
    assert (results.scores, results.summary) == (run.rows, run.summary)
    assert adaptmt.read_results(str(run.output)) == results
    with pytest.raises(AdaptmtError, match=r"Did you mean 'train\.steps'"):
        adaptmt.run(shell.ROOT / "jobs/scd.yaml", steps=3)


def test_the_served_model_answers_what_translate_gives(run, tmp_path):
    output, store = run.output.copy(tmp_path / "run"), tmp_path / "store"
    choice = ["--method=adapter", "--order=recipes", "--datastore", store, "--beam=2"]
    model = adaptmt.load(output, method="adapter", order=["recipes"]).package.model
    translator = Translator(Model(model, "en", "de"), "fp32")
    stores.build(translator, PAIRS[40:50], store, stores.TRUSTING)
    lines = [SOURCES[41], "", "007", "NA", "<b>Stir well.</b> Add {n} µg."]
    (tmp_path / "en").write_text("\n".join(lines), "utf-8")
    command("translate", "--model", output, *choice, "-i", tmp_path / "en", "-o", tmp_path / "de")
    expected = (tmp_path / "de").read_text("utf-8").splitlines()
    assert PAIRS[41][1].startswith(expected[0])

    printed = command("export", output, *choice, "--out", tmp_path / "out", "--register=kitchen")
    assert not [*(tmp_path / "out").rglob("*.pkl")]
    shortened = adaptmt.load(tmp_path / "out", max_length_ratio=0.1).translate(lines)
    assert shortened != expected
    required = (tmp_path / "out/requirements.txt").read_text()
    assert "adaptmt" not in required and "unicode-rbnf" in required and "babel" in required
    for folder in (tmp_path / "out", store, output / "steps"):
        shutil.rmtree(folder)
    port, path = shell.free_port(), f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    serve = f"{printed.partition('Serve it: ')[2].strip()} --port {port}"
    assert "models:/kitchen/1" in serve

    def ask(**body):
        url = f"http://127.0.0.1:{port}/invocations"
        return httpx2.post(url, **body, trust_env=False, timeout=shell.TIMEOUT).json()

    def ask_with_csv(text):
        return ask(content=text.encode(), headers={"content-type": "text/csv"})

    options = {"log": tmp_path / "log", "env": os.environ | {"PATH": path}, "cwd": tmp_path}
    with shell.background("sh", "-c", serve, **options) as server:
        shell.wait_for(lambda: shell.is_open(port) or server.poll() is not None)
        assert server.poll() is None, (tmp_path / "log").read_text()
        records = [{"id": "7", "text": each} for each in lines]
        for body in (
            {"inputs": lines},
            {"inputs": records},
            {"instances": records},
            {"inputs": {"id": list("12345"), "text": lines}},
            {"dataframe_records": records},
            {"dataframe_split": {"columns": ["source"], "data": [[each] for each in lines]}},
        ):
            assert ask(json=body) == {"predictions": expected}
        assert ask_with_csv("\n".join(["text", *lines])) == {"predictions": expected}
        assert ask(json={"inputs": []}) == {"predictions": []}
        assert ask(json={"inputs": lines, "params": {"max_length_ratio": 0.1}}) == {
            "predictions": shortened
        }
        for refusal, cause in (
            (ask(json={"inputs": ["a"] * 4097}), "at most 4,096 lines"),
            (ask(json={"inputs": [["a", "b"]]}), "a row has 2 items"),
            (ask(json={"inputs": [{"id": "7", "body": "a"}]}), "Name the one to translate"),
            (ask(json={"inputs": ["a"], "params": {"beam": 0}}), "beam must be above 0"),
            (ask_with_csv("one\ntwo"), "must begin with a header"),
            (ask_with_csv("text\none, two"), "row 2 of the CSV has 2 cells"),
        ):
            assert cause in refusal["message"]
