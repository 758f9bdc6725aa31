"""The stages of every method that trains. Orders that begin alike share those stages."""

from dataclasses import replace
from typing import Any

from adaptmt.data.text import Corpus
from adaptmt.experiments.job import Job
from adaptmt.experiments.plans.earlier import Start
from adaptmt.experiments.plans.old_domains import Memories, OldDomains
from adaptmt.experiments.plans.orders import Order
from adaptmt.experiments.plans.syllabus import Syllabus
from adaptmt.experiments.steps import stages
from adaptmt.experiments.steps.training import RandomWeights, Stage
from adaptmt.experiments.system import Pretrained, System, Weights


class Curriculum:
    """For one method and one seed. An order here lists new domains, without the known ones."""

    def __init__(
        self, name: str, job: Job, base: System, syllabus: Syllabus, start: Start | None
    ) -> None:
        self.name, self.job, self.base, self.syllabus = name, job, base, syllabus
        self._old, first = OldDomains(job, syllabus), base
        if start:
            first = replace(base, weights=Pretrained.find(str(start.model), *syllabus.directions))
        self._systems: dict[Order, System] = {(): first}
        self._memories: dict[Order, list[Memories]] = {}
        if job.method == "scd-plus":
            self._memories[()] = self._old.first_memories(
                base, first, start.memories if start else {}
            )

    def alone(self, name: str) -> System:
        """A model for one domain."""
        job, method, parent = self.job, self.job.method, self.base.weights
        if method == "scratch":
            parent = RandomWeights(parent, job.seed, (job.src, job.tgt), label="random weights")
        label = f"{self.name if method in ('scratch', 'adapter') else 'finetune'} {name}"
        fields = self._fields(parent, (name,), label)
        if method != "adapter":
            return replace(self.base, weights=Stage(**fields))
        rate, smoothing = job.adapter.learning_rate, job.adapter.label_smoothing
        fields["train"] = replace(job.train, learning_rate=rate, label_smoothing=smoothing)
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

    def memories(self, order: Order) -> list[Memories]:
        """What `scd-plus` has after these domains: each as the stage that learnt it left it."""
        if order not in self._memories:
            newest = self._old.memories(self.after(order), self.syllabus.domains[order[-1]])
            self._memories[order] = [*self.memories(order[:-1]), newest]
        return self._memories[order]

    def _stage(self, order: Order) -> Stage:
        job, method = self.job, self.job.method
        teacher, old = self.after(order[:-1]), (*self.syllabus.known, *order[:-1])
        path = " > ".join((*old, order[-1]))
        fields = self._fields(teacher.weights, order[-1:], f"{self.name} {path}")
        if method == "scd-plus":
            plus, groups = job.scd_plus, self.memories(order[:-1])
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
            importance = self._old.importance(teacher, old)
            return stages.EwcStage(**fields, ewc_weight=job.ewc.weight, importance=importance)
        if old and method == "tkd":
            return stages.TkdStage(**fields, tkd_alpha=job.tkd.alpha)
        if old and method == "lfr":
            return stages.LfrStage(**fields, search=self._search(teacher, old))
        if method == "scd" and (job.scd.alpha or job.scd.beta):
            contrasted = job.scd.beta and job.scd.negatives == "new-domain"
            rival = self.alone(order[-1]) if contrasted else None
            if lessons := self._old.lessons(teacher, old, rival):
                return stages.ScdStage(**fields, lessons=lessons, scd=job.scd.loss)
        return replace(Stage(**fields), label=f"finetune {path}")

    def _fields(
        self, parent: Weights, names: Order, label: str, split: str = "train"
    ) -> dict[str, Any]:
        """Those that every stage has. The order of `names` makes no difference."""
        corpora = [Corpus(x.src, x.tgt, getattr(x, split)) for x in self.syllabus.flat(names)]
        first, *others = sorted(corpora, key=lambda x: (x.src, x.tgt, x.pairs.sources.digest))
        return first._asdict() | {
            "parent": parent,
            "train": self.job.train,
            "seed": self.job.seed,
            "mixed_with": tuple(others) or None,
            "temperature": self.job.joint.temperature if others else None,
            "label": label,
        }

    def _search(self, teacher: System, old: Order) -> stages.LfrSearch:
        lfr, train = self.job.lfr, self.job.train
        fields = self._fields(teacher.weights, old, f"lfr after {' > '.join(old)}", "dev")
        fields["train"] = replace(
            train,
            steps=lfr.steps or train.steps,
            learning_rate=lfr.learning_rate or train.learning_rate,
            dropout=lfr.dropout,
        )
        return stages.LfrSearch(**fields, weight=lfr.weight)
