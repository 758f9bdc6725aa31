"""The stages of every method that trains. Orders that begin alike share those stages."""

from dataclasses import replace
from typing import Any

from adaptmt.continual.settings import TrainSettings
from adaptmt.corpus.domain import Domain
from adaptmt.corpus.text import Corpus, Text
from adaptmt.errors import AdaptmtError, require
from adaptmt.experiments.job import Job
from adaptmt.experiments.plans.earlier import Start
from adaptmt.experiments.plans.orders import Order
from adaptmt.experiments.plans.syllabus import Syllabus
from adaptmt.experiments.steps import stages
from adaptmt.experiments.steps.teaching import (
    AnyMemory,
    Importance,
    Inheriting,
    Memorising,
    Teaching,
)
from adaptmt.experiments.steps.training import RandomWeights, Stage
from adaptmt.experiments.steps.translation import Translation
from adaptmt.experiments.system import Pretrained, System, Weights


class Curriculum:
    """For one method and one seed. An order here lists new domains, without the known ones."""

    def __init__(
        self, name: str, job: Job, base: System, syllabus: Syllabus, start: Start | None
    ) -> None:
        self.name, self.job, self.base, self.syllabus = name, job, base, syllabus
        self._inherited = start.memories if start else {}
        first = Pretrained.find(str(start.model), *syllabus.directions) if start else base.weights
        self._systems: dict[Order, System] = {(): replace(base, weights=first)}
        self._memories: dict[tuple[str, Order], AnyMemory] = {}
        self._samples: dict[str, Text] = {}

    def alone(self, name: str) -> System:
        """A model for one domain."""
        job, method, parent = self.job, self.job.method, self.base.weights
        if method == "scratch":
            parent = RandomWeights(parent, job.seed, (job.src, job.tgt), label="random weights")
        label = f"{self.name if method in ('scratch', 'adapter') else 'finetune'} {name}"
        fields = self._fields(parent, (name,), label)
        if method != "adapter":
            return replace(self.base, weights=Stage(**fields))
        fields["train"] = _with(job.train, learning_rate=job.adapter.learning_rate)
        stage = stages.AdapterStage(**fields, adapter_size=job.adapter.size)
        return replace(self.base, weights=stage)

    def joint(self, order: Order) -> System:
        """One stage on all the domains, as long as their stages together."""
        names = (*self.syllabus.known, *order) if self.job.continues else order
        fields = self._fields(self.base.weights, names, f"{self.name} {' + '.join(names)}")
        fields["train"] = replace(self.job.train, steps=len(names) * self.job.train.steps)
        return replace(self.base, weights=Stage(**fields))

    def after(self, order: Order) -> System:
        """The system that has learnt these domains, one after another."""
        if order not in self._systems:
            self._systems[order] = replace(self.base, weights=self._stage(order))
        return self._systems[order]

    def memories(self, order: Order) -> dict[str, AnyMemory]:
        """What `scd-plus` has after these domains, by name."""
        if self.job.method != "scd-plus":
            return {}
        return {name: each for group in self._memory_groups(order) for name, each in group.items()}

    def _stage(self, order: Order) -> Stage:
        job, method = self.job, self.job.method
        teacher, old = self.after(order[:-1]), (*self.syllabus.known, *order[:-1])
        path = " > ".join((*old, order[-1]))
        fields = self._fields(teacher.weights, order[-1:], f"{self.name} {path}")
        if method == "scd-plus":
            plus, groups = job.scd_plus, self._memory_groups(order[:-1])
            return stages.ScdPlusStage(
                **fields,
                memories=tuple(tuple(group.values()) for group in groups),
                alpha=plus.alpha,
                replay_ratio=plus.replay_ratio,
                averaged=plus.averaged,
            )
        if old and method == "l2":
            return stages.L2Stage(**fields, l2_weight=job.l2.weight)
        if old and method == "ewc":
            importance = self._importance(teacher, old)
            return stages.EwcStage(**fields, ewc_weight=job.ewc.weight, importance=importance)
        if old and method == "tkd":
            return stages.TkdStage(**fields, tkd_alpha=job.tkd.alpha)
        if old and method == "lfr":
            return stages.LfrStage(**fields, search=self._search(teacher, old))
        if method == "scd" and (lessons := self._lessons(teacher, old, order[-1])):
            return stages.ScdStage(**fields, lessons=lessons, scd=job.scd.loss)
        return replace(Stage(**fields), label=f"finetune {path}")

    def _fields(
        self, parent: Weights, names: Order, label: str, split: str = "train"
    ) -> dict[str, Any]:
        """Those that every stage has. The order of `names` makes no difference."""
        corpora = [_corpus(domain, split) for domain in self.syllabus.flat(names)]
        first, *others = sorted(corpora, key=lambda x: (x.src, x.tgt, x.pairs.sources.digest))
        return first._asdict() | {
            "parent": parent,
            "train": self.job.train,
            "seed": self.job.seed,
            "mixed_with": tuple(others) or None,
            "temperature": self.job.joint.temperature if others else None,
            "label": label,
        }

    def _importance(self, teacher: System, old: Order) -> Importance:
        def sample(domain: Domain, size: int) -> Corpus:
            corpus = _corpus(domain, "dev")
            return corpus._replace(pairs=corpus.pairs.split(size, self.job.seed)[0])

        groups = [self.syllabus.domains[name] for name in old]
        domains = tuple(
            tuple(sample(each, max(self.job.ewc.sentences // len(group), 1)) for each in group)
            for group in groups
        )
        label = f"ewc after {' > '.join(old)}"
        return Importance(teacher.weights, domains, self.job.train.precision, label=label)

    def _search(self, teacher: System, old: Order) -> stages.LfrSearch:
        lfr = self.job.lfr
        fields = self._fields(teacher.weights, old, f"lfr after {' > '.join(old)}", "dev")
        changes = {"steps": lfr.steps, "learning_rate": lfr.learning_rate, "dropout": lfr.dropout}
        fields["train"] = _with(self.job.train, **changes)
        return stages.LfrSearch(**fields, weight=lfr.weight)

    def _lessons(
        self, teacher: System, old: Order, new: str
    ) -> tuple[Teaching | tuple[Teaching, ...], ...]:
        scd, general = self.job.scd, self.syllabus.general
        domains = [self.syllabus.domains[name] for name in old]
        if scd.text == "pool" and general:
            domains.insert(0, [general])
        if not (domains and (scd.alpha or scd.beta)):
            return ()
        rival = self.alone(new) if scd.beta and scd.negatives == "new-domain" else None

        def teaching(domain: Domain) -> Teaching:
            label = f"{self.name} teacher {len(old)}: {domain.name}"
            translation = Translation(teacher.turned(domain), self._text(domain), label=label)
            return Teaching(translation, rival and rival.turned(domain), scd.feature, label=label)

        groups = [tuple(map(teaching, directions)) for directions in domains]
        return tuple(group if len(group) > 1 else group[0] for group in groups)

    def _text(self, domain: Domain) -> Text:
        """What SCD distils on, for an old domain."""
        scd, general = self.job.scd, self.syllabus.general
        if scd.text == "pool":
            return self._from_pool(domain, scd.sentences or self.job.scd_plus.sentences)
        if scd.text == "dev":
            return domain.unlabelled.sample(scd.sentences, self.job.seed)
        if general is None:
            raise AdaptmtError("scd.text is general, but the job has no `general` folder.")
        if domain.name not in self._samples:
            own = domain.unlabelled  # gives the size, and makes each domain's sample another
            pool, seed = replace(general, src=domain.src).pool, f"{self.job.seed} {own.digest}"
            self._samples[domain.name] = pool.sample(scd.sentences or len(own), seed)
        return self._samples[domain.name]

    def _from_pool(self, domain: Domain, size: int) -> Text:
        if domain.name not in self._samples:
            self._samples[domain.name] = domain.pool.sample(size, self.job.seed)
        return self._samples[domain.name]

    def _memory_groups(self, order: Order) -> list[dict[str, AnyMemory]]:
        """General text as the base model has it, and each domain as its own stage left it."""
        syllabus = self.syllabus
        groups: list[tuple[list[Domain], System, Order]] = []
        groups += [([syllabus.general], self.base, ())] if syllabus.general else []
        groups += [(syllabus.domains[name], self.after(()), ()) for name in syllabus.known]
        for number, name in enumerate(order, 1):
            groups.append((syllabus.domains[name], self.after(order[:number]), order[:number]))
        return [
            {each.name: self._memory(each, len(group), teacher, learnt) for each in group}
            for group, teacher, learnt in groups
        ]

    def _memory(self, domain: Domain, directions: int, teacher: System, learnt: Order) -> AnyMemory:
        if (key := (domain.name, learnt)) not in self._memories:
            label = f"{domain.name} after {' > '.join(learnt) or 'no new domain'}"
            if not learnt and (file := self._inherited.get(domain.name)):
                require(file.exists(), f"{file}, the memory of {domain.name}, is gone.")
                memory: AnyMemory = Inheriting(
                    file.parent.name, domain.src, domain.tgt, file, label=label
                )
            else:
                text = self._from_pool(domain, max(self.job.scd_plus.sentences // directions, 1))
                # The translation is only a path for soft targets, so greedy search will do.
                greedy = replace(teacher.turned(domain), decode=replace(teacher.decode, beam=1))
                translation = Translation(greedy, text, label=label)
                memory = Memorising(translation, label=label)
            self._memories[key] = memory
        return self._memories[key]


def _corpus(domain: Domain, split: str) -> Corpus:
    return Corpus(domain.src, domain.tgt, getattr(domain, split))


def _with(train: TrainSettings, **changes: Any) -> TrainSettings:
    return replace(train, **{key: value for key, value in changes.items() if value is not None})
