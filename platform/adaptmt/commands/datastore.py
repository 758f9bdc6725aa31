"""`adaptmt datastore build`."""

from pathlib import Path

from adaptmt.commands.execution import finish
from adaptmt.corpus.domain import Domain
from adaptmt.decoding.search import DecodeSettings
from adaptmt.errors import require
from adaptmt.experiments.job import Resources
from adaptmt.experiments.plans.retrieval import parallel_store
from adaptmt.experiments.step import in_order
from adaptmt.experiments.store import Store, summary_of
from adaptmt.experiments.system import Pretrained, System
from adaptmt.files import read_json, remove, write_json
from adaptmt.knn.datastore import MANIFEST, Datastore
from adaptmt.knn.fitting import FitSettings
from adaptmt.runtime.environment import lasting_output

WORK = ".building"  # a step store, kept until the datastore is whole
REPORT = "build.json"


def build(
    model: str, domain: Domain, out: Path, settings: FitSettings, resources: Resources
) -> None:
    out = lasting_output(out)
    pairs, dev = domain.train, domain.dev if domain.has("dev") else None
    weights = Pretrained.find(model, (domain.src, domain.tgt))
    system = System(weights, domain.src, domain.tgt, DecodeSettings())
    goal = parallel_store(system, pairs, dev, settings, domain.folder.resolve().name)

    if (out / MANIFEST).exists():
        require(
            (out / REPORT).exists() and read_json(out / REPORT)["step"] == goal.name,
            f"{out} already holds another datastore. Delete it, or choose another --out.",
        )
    else:
        require(
            not out.exists() or (out / WORK).exists() or not any(out.iterdir()),
            f"{out} is not empty. Choose a new folder for --out.",
        )
        store = Store(out / WORK)
        with store.lock():
            finish(in_order([goal]), [weights.found], store, resources)
            write_json(out / REPORT, {"step": goal.name} | summary_of(goal, store.root))
            Datastore.open(goal.folder(store.root)).export(out)
    remove(out / WORK)

    report = read_json(out / REPORT)
    print(f"{out}: {report['keys']:,} keys, tau {report['tau']:g}, lambda {report['lambda']:g}")
    if bleu := {trial["lambda"]: trial["dev_bleu"] for trial in report["trials"]}:
        print(f"Dev BLEU {bleu[report['lambda']]:.1f}, and {bleu[0]:.1f} without retrieval")
