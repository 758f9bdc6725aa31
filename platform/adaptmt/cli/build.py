"""`adaptmt datastore build`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, cast

from adaptmt.cli.datastore import info, origin_of
from adaptmt.cli.execution import Workers
from adaptmt.data.domain import Domain
from adaptmt.data.layout import UNLABELLED
from adaptmt.data.text import Bitext
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.errors import require
from adaptmt.experiments.job import Resources
from adaptmt.experiments.knn_settings import KnnSettings
from adaptmt.experiments.plans.monolingual import Material, find_reverse, iterated
from adaptmt.experiments.plans.retrieval import with_pairs, with_store
from adaptmt.experiments.plans.rounds import Rounds
from adaptmt.experiments.step import Step, in_order
from adaptmt.experiments.steps.retrieval import Keys
from adaptmt.experiments.store import Store, summary_of
from adaptmt.experiments.submitted import lasting_output
from adaptmt.experiments.system import Pretrained, System
from adaptmt.retrieval import shard
from adaptmt.retrieval.datastore import MANIFEST, WORK, Datastore, Origin
from adaptmt.storage.files import exclusively, read_json, remove, write_json
from adaptmt.storage.paths import exists, is_dir
from adaptmt.storage.places import local_only

REPORT = "build.json"


@dataclass(frozen=True)
class _Recipe:
    rounds: Rounds
    origin: Origin | Sequence[tuple[Keys, Origin]]  # of all the pairs, or of each step's
    reverse: Pretrained | None = None

    @property
    def stores(self) -> list[Step]:
        return [cast(Step, each.datastore) for each in self.rounds.systems]

    def agenda(self, store: Store) -> Iterator[list[Step]]:
        while (verdict := self.rounds.verdict(store)).kept is None:
            yield in_order(self.rounds.checks[: verdict.last])
        yield in_order([self.stores[verdict.kept - 1]])

    def origins(self, built: Datastore, root: Path) -> tuple[Origin, ...]:
        if isinstance(self.origin, Origin):
            return (self.origin,) * len(built.shards)
        return tuple(origin for keys, origin in self.origin for _ in keys.shards(root))


def build(
    model: str,
    reverse_model: str | None,
    domain: Domain,
    out: Path,
    knn: KnnSettings,
    resources: Resources,
) -> None:
    out = local_only(lasting_output(out))
    weights = Pretrained.find(model, (domain.src, domain.tgt))
    system = System(weights, domain.src, domain.tgt, DecodeSettings())
    if exists(domain.location / MANIFEST):
        recipe = _from_store(system, domain.location, knn)
    elif reverse_model or (domain.has_monolingual and not domain.has("train")):
        recipe = _from_monolingual(system, reverse_model or model, domain, knn)
    else:
        material, name = Material(domain, knn, seed=0), domain.location.resolve().name
        rounds = Rounds([with_pairs(system, material.pairs, material.dev, material.weighing, name)])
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
        store = Store(out / WORK)
        models = [each.found for each in (weights, recipe.reverse) if each]
        alone = exclusively(out / WORK / ".lock", f"another command is building {out}.")
        with alone, Workers(store, resources, models) as workers:
            workers.follow(recipe.agenda(store))
            _export(recipe, store, out)
    remove(out / WORK)
    info(out)
    _print_fit(read_json(out / REPORT))


def _from_monolingual(
    system: System, reverse_model: str, domain: Domain, knn: KnnSettings
) -> _Recipe:
    path = domain.files.path(UNLABELLED, 1)
    require(domain.has_monolingual, f"{path}: no such file for the reverse model to translate.")
    reverse = find_reverse(reverse_model, [(domain.tgt, domain.src)], "--reverse-model")
    material = Material(domain, knn, seed=0)
    rounds = iterated(system, reverse, material, knn.rounds if material.has_sources else 1)
    return _Recipe(rounds, _origin(domain, UNLABELLED), reverse)


def _origin(domain: Domain, split: str) -> Origin:
    is_split = is_dir(domain.location) and split in domain.files.layout.named
    path = domain.location / split if is_split else domain.location
    return Origin(str(origin_of(path, domain.src, domain.tgt)), real=split != UNLABELLED)


def _from_store(system: System, folder: Path, knn: KnnSettings) -> _Recipe:
    """The same pairs from the same origins, with new keys and a new gate."""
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
    rebuilt = with_store(system, keys, None, knn.weighing(folder.name), folder.name)
    return _Recipe(Rounds([rebuilt]), parts)


def _export(recipe: _Recipe, store: Store, out: Path) -> None:
    last, kept = recipe.rounds.verdict(store)
    goal = recipe.stores[(kept or last) - 1]
    by_round = [summary_of(each, store.root)["bleu"] for each in recipe.rounds.checks[:last]]
    report = {"step": recipe.stores[-1].name, "round": kept, "dev_bleu_by_round": by_round}
    write_json(out / REPORT, report | summary_of(goal, store.root))
    built = Datastore.open(goal.folder(store.root))
    replace(built, origins=recipe.origins(built, store.root)).export(out, _link)


def _link(original: Path, target: Path) -> None:
    """The keys of a large store should not need their disk space twice."""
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
