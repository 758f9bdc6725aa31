"""The papers' job files, on a tiny mBART with stand-in text."""

import runpy
from pathlib import Path

import pytest

import in_process
import shell
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.retrieval.datastore import Datastore
from adaptmt.runs.job_file import load_job
from shell import ROOT
from tiny_models import PAIRS

pytestmark = pytest.mark.usefixtures("unchecked")

PAPER = ROOT / "jobs" / "paper"
# Counted by hand: stages of the sequential methods, and then the others.
STAGES = {
    "figure3": 2 + 2 * 3,  # 50 sentences and more are all of a stand-in's
    "table1": 5 + 8 * 5 + 2 * 5 + 4,
    "table2": 4 + 2 * (6 + 6 + 6) + 2 * 4 + 2,
    "table3": 5 + 2 * 3 * 4 + 2 * 5 + 4,
    "table4": 2 + 2 * 3 + 1,
    "table5": 2 * 2 + 2 + 1,
    "table6": 2 + 2 * 4 + 1,
    "table8": 5 + 12 * 5 + 2 * 5 + 6,
    "table9": 2 + 6,
    "table10": 2 + 5 + 1,
    "table11": 2 + 2 * 4 + 1,
    "table12": 2 + 3,
}


def write(folder, languages, splits):
    folder.mkdir(parents=True)
    for split in splits:
        for language in languages:
            lines = [
                pair[language != "en"].split()[:3] for pair in PAIRS[: 12 if split == "dev" else 3]
            ]
            text = "".join(f"{folder.name} {language} {split} {' '.join(x)}\n" for x in lines)
            (folder / f"{split}.{language}").write_text(text, "utf-8")


@pytest.fixture(scope="module")
def stand_ins(model_folder, tmp_path_factory):
    root, splits = tmp_path_factory.mktemp("paper"), ["train", "dev", "test"]
    for name in ("it", "koran", "law", "medical", "subtitles"):
        write(root / "multi-domain" / name, ["de", "en"], splits)
    write(root / "general", ["de", "en"], ["train"])
    write(root / "languages" / "greek", ["el", "en"], splits)
    write(root / "languages" / "slovak", ["sk", "en"], splits)
    write(root / "languages" / "flores", ["de", "fr", "en"], splits[1:])
    add_languages = runpy.run_path(str(PAPER / "add_languages.py"))["add_languages"]
    add_languages(model_folder("mbart"), root / "extended", "el_GR", "sk_SK")

    def overrides(name):
        job = load_job(PAPER / f"scd_{name}.yaml")
        model = root / "extended" if job.languages else model_folder("mbart")
        paths = [f"model={model}", f"data={root / job.data.path.name}", f"output={root / 'output'}"]
        return paths + [f"general={root / 'general'}"] * bool(job.general)

    return overrides


def test_every_file_has_the_papers_settings():
    assert {path.stem for path in PAPER.glob("scd_*")} == {f"scd_{name}" for name in STAGES}
    for job in map(load_job, PAPER.glob("scd_*")):
        train, decode = job.train, job.decode
        assert (train.steps, train.learning_rate, train.warmup_steps) == (10_000, 5e-5, 4000)
        assert (train.adam_betas, train.batch_tokens) == ((0.9, 0.98), 1024)
        assert train.batches_per_step == 2 * job.resources.workers == 16
        assert (job.scd.alpha, job.scd.beta, decode.beam, decode.length_penalty) == (
            0.5,
            0.5,
            4,
            0.6,
        )


@pytest.mark.parametrize("name", STAGES)
def test_a_dry_run_plans_the_stages_of_the_table(stand_ins, name):
    command = ["run", str(PAPER / f"scd_{name}.yaml"), *stand_ins(name), "--dry-run"]
    lines = shell.command(*command).splitlines()
    (counts,) = (line.split()[1:] for line in lines if line.split()[:1] == ["stage"])
    assert counts[:3] == [str(STAGES[name]), "0", str(STAGES[name])]


@pytest.mark.parametrize("name", STAGES)
@pytest.mark.slow
def test_the_table_is_filled(stand_ins, name):
    """The long tables repeat one pattern over many orders, of which this runs the last."""
    job = load_job(PAPER / f"scd_{name}.yaml")
    order = [f"orders=[[{','.join(job.orders[-1])}]]"] if isinstance(job.orders, list) else []
    done = in_process.run(*stand_ins(name), *order, "train.steps=1", file=f"paper/scd_{name}.yaml")
    means = [row for row in done.summary if (row["measure"], row["domain"]) == ("bleu", None)]
    assert {row["method"] for row in means} == {*job.methods, *job.variants}
    timed = {row["method"] for row in done.summary if row["measure"] == "training_seconds"}
    assert timed == {*job.methods, *job.variants} - {"base"}


def test_each_direction_is_trained_replayed_and_scored_with_its_own_tags(stand_ins, monkeypatch):
    planned = in_process.plan(*stand_ins("table5"), file="paper/scd_table5.yaml")
    model = Model(ModelSource(planned.runs[0].job.model), "de", "en")
    forward, seen = type(model.network).forward, set()

    def spy(network, examples):
        if network.training:
            tags = [[each.source[0], each.start[1]] for each in examples]
            seen.update("".join(model.tokenizer.pretrained.convert_ids_to_tokens(x)) for x in tags)
        return forward(network, examples)

    monkeypatch.setattr(type(model.network), "forward", spy)
    changes = ["methods=[scd]", "eval.baseline=scd", "train.batch_tokens=900"]
    done = in_process.run(*stand_ins("table5"), *changes, file="paper/scd_table5.yaml")
    others = {"flores": ["de_DE", "fr_XX"], "greek": ["el_GR"], "slovak": ["sk_SK"]}
    pairs = {
        name: [pair for x in tags for pair in ((x, "en_XX"), ("en_XX", x))]
        for name, tags in others.items()
    }
    assert seen == {src + tgt for each in pairs.values() for src, tgt in each}
    assert {row["domain"] for row in done.rows} == {
        f"{name}:{src[:2]}-{tgt[:2]}" for name, each in pairs.items() for src, tgt in each
    }


@pytest.mark.parametrize("name", ["table1_en_de", "table1_de_en", "table2", "figure3"])
@pytest.mark.slow
def test_the_iter_knn_table_is_filled(stand_ins, model_folder, name):
    job, model = load_job(PAPER / f"iter_knn_{name}.yaml"), model_folder("mbart")
    assert (job.knn.rounds, len(job.seeds), job.knn.patience) == (5, 5, None)
    assert (job.knn.weighing("koran").tau, job.knn.weighing("medical").tau) == (40, 4)
    _, data, output = stand_ins("table2")[:3]
    general = Path(data.partition("=")[2]).with_name("general")
    done = in_process.run(
        *(f"model={model}", f"reverse_model={model}", data, f"general={general}", output),
        *("domains=[koran]", "seeds=[0,1]", "knn.rounds=2", "knn.candidates=1", "knn.dev_limit=3"),
        *("uda.steps=1", "uda.size=4"),
        file=f"paper/iter_knn_{name}.yaml",
    )
    means = [row for row in done.summary if (row["measure"], row["domain"]) == ("bleu", None)]
    assert {row["method"]: row["seeds"] for row in means} == {
        method: [0, 1] for method in (*job.methods, *job.variants)
    }
    stores = [Datastore.open(done.output / x["datastore"]) for x in done.rows if x["datastore"]]
    assert {(x.src, x.mixing.tau, x.gate) for x in stores} == {(job.src, 40, None)}
