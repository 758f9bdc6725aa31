"""`adaptmt datastore build`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, cast

from adaptmt.cli.datastore import info, origin_of
from adaptmt.cli.workers import Workers
from adaptmt.data.domain import Domain
from adaptmt.data.layout import UNLABELLED
from adaptmt.data.text import Bitext
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.errors import require
from adaptmt.methods.iter_knn import iterated
from adaptmt.methods.parallel_knn import with_pairs
from adaptmt.methods.shared.domain_text import DomainText
from adaptmt.methods.shared.indexing import Keys
from adaptmt.methods.shared.knn_settings import KnnSettings
from adaptmt.methods.shared.retrieving import with_datastore
from adaptmt.methods.shared.rounds import Rounds
from adaptmt.methods.shared.system import Pretrained, System
from adaptmt.retrieval import shard
from adaptmt.retrieval.datastore import MANIFEST, WORK, Datastore, Origin
from adaptmt.runs.job import Resources
from adaptmt.runs.plan import Inputs
from adaptmt.runs.submitted import lasting_output
from adaptmt.storage.files import exclusively, read_json, remove, write_json
from adaptmt.storage.location import Location, local_only
from adaptmt.storage.paths import exists, is_dir
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.scheduler import Goals
from adaptmt.workflow.step import Step

REPORT = "build.json"


@dataclass(frozen=True)
class _Recipe:
    rounds: Rounds
    origin: Origin | Sequence[tuple[Keys, Origin]]  # of all the pairs, or of each step's
    reverse: Pretrained | None = None

    @property
    def stores(self) -> list[Step]:
        return [cast(Step, each.datastore) for each in self.rounds.systems]

    def goals(self, store: ArtifactStore) -> Goals:
        kept = yield from self.rounds.unfold(store)
        yield [self.stores[kept - 1]]

    def origins(self, built: Datastore) -> tuple[Origin, ...]:
        if isinstance(self.origin, Origin):
            return (self.origin,) * len(built.shards)
        return tuple(origin for keys, origin in self.origin for _ in keys.shard_names)


def build(
    model: str,
    reverse_model: str | None,
    domain: Domain,
    out: Path,
    knn: KnnSettings,
    resources: Resources,
    prompt: str | None = None,
) -> None:
    out = local_only(lasting_output(Location(out)))
    inputs = Inputs.for_output(work := Location(out / WORK))
    weights = inputs.model(model, [(domain.src, domain.tgt)], prompt)
    system = System(weights, domain.src, domain.tgt, DecodeSettings())
    if exists(domain.location / MANIFEST):
        recipe = _from_store(system, domain.location, knn)
    elif reverse_model or (domain.has_monolingual and not domain.has("train")):
        reverse = reverse_model or model
        recipe = _from_monolingual(
            system, inputs, reverse, prompt if reverse == model else None, domain, knn
        )
    else:
        text, name = DomainText(domain, knn, seed=0), domain.location.resolve().name
        rounds = Rounds([with_pairs(system, text, name)])
        recipe = _Recipe(rounds, _origin(domain, "train"))

    if exists(out / MANIFEST):
        require(
            exists(out / REPORT) and read_json(out / REPORT)["step"] == recipe.stores[-1].name,
            f"{out} already holds another datastore. Delete it, or choose another --out.",
        )
    else:
        require(
            not exists(out) or exists(out / WORK) or not any(out.iterdir()),
            f"{out} is not empty. Choose a new folder for --out.",
        )
        store = ArtifactStore(work)
        models = [each.found for each in (weights, recipe.reverse) if each]
        alone = exclusively(out / WORK / ".lock", f"another command is building {out}.")
        with alone, Workers(store, resources, models) as workers:
            workers.finish([recipe.goals(store)])
            _export(recipe, store, out)
    remove(out / WORK)
    info(out)
    _print_fit(read_json(out / REPORT))


def _from_monolingual(
    system: System,
    inputs: Inputs,
    reverse_model: str,
    prompt: str | None,
    domain: Domain,
    knn: KnnSettings,
) -> _Recipe:
    path = domain.files.path(UNLABELLED, 1)
    require(domain.has_monolingual, f"{path}: no such file for the reverse model to translate.")
    reverse = inputs.reverse_model(
        reverse_model, [(domain.src, domain.tgt)], prompt, "--reverse-model"
    )
    text = DomainText(domain, knn, seed=0)
    rounds = iterated(system, reverse, text, knn.rounds if text.has_sources else 1)
    return _Recipe(rounds, _origin(domain, UNLABELLED), reverse)


def _origin(domain: Domain, split: str) -> Origin:
    is_split = is_dir(domain.location) and split in domain.files.layout.named
    path = domain.location / split if is_split else domain.location
    return Origin(str(origin_of(path, domain.src, domain.tgt)), real=split != UNLABELLED)


def _from_store(system: System, folder: Path, knn: KnnSettings) -> _Recipe:
    """Take the same pairs from the same origins, and give them new keys and a new gate."""
    old, parts, all_copies = Datastore.open(folder), [], True
    old.check_direction(system.src, system.tgt, folder)
    require(knn.gate is not False, "--no-gate tunes lambda on dev files, and a datastore has none.")
    require(old.size > 0, f"{folder} holds no pairs.")
    for origin, shards in groupby(zip(old.origins, old.shards, strict=True), lambda x: x[0]):
        pairs = [pair for _, each in shards for pair in shard.read_pairs(each)]
        all_copies &= all(source == target for source, target in pairs)
        # Shards go by length, and would lose track of which post-edit is the newest.
        text = Bitext.of(dict(pairs).items() if origin.post_edit else pairs)
        parts.append((Keys(system, text.sources, text.targets, label=folder.name), origin))
    require(not all_copies, f"{folder} holds only copied text. Run its job with the new model.")
    keys = tuple(each for each, _ in parts)
    rebuilt = with_datastore(system, keys, None, knn.weighing(folder.name), folder.name)
    return _Recipe(Rounds([rebuilt]), parts)


def _export(recipe: _Recipe, store: ArtifactStore, out: Path) -> None:
    last, kept = recipe.rounds.verdict(store)
    goal = recipe.stores[(kept or last) - 1]
    by_round = [store.summary(each)["bleu"] for each in recipe.rounds.checks[:last]]
    report = {"step": recipe.stores[-1].name, "round": kept, "dev_bleu_by_round": by_round}
    write_json(out / REPORT, report | store.summary(goal))
    built = Datastore.open(store.location(goal).path)
    replace(built, origins=recipe.origins(built)).export(out, _link)


def _link(original: Path, target: Path) -> None:
    """The keys of a large datastore should not need their disk space twice."""
    remove(Path(target))
    try:
        os.link(original, target)
    except OSError:
        Path(original).copy(target)


def _print_fit(report: dict[str, Any]) -> None:
    if by_round := report.get("dev_bleu_by_round"):
        scores = ", ".join(f"{each:.1f}" for each in by_round)
        print(f"Dev BLEU by round: {scores}. Round {report['round']} is kept")
    if "perplexity" in report:
        text = "dev" if not report["held_out_pairs"] else "held-out"
        print(
            f"Perplexity of {text} text {report['perplexity']:.2f}, and "
            f"{report['unaided_perplexity']:.2f} without retrieval"
        )
        if report.get("close_matches_only"):
            print("That may be chance, so the datastore serves only exact and close matches")
    elif bleu := {trial["lambda"]: trial["dev_bleu"] for trial in report["trials"]}:
        print(f"Dev BLEU {bleu[report['lambda']]:.1f}, and {bleu[0]:.1f} without retrieval")
