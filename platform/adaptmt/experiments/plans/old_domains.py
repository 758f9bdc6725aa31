"""What stands for the old domains in a stage: SCD's lessons, memories, and EWC's importance."""

from collections.abc import Mapping
from dataclasses import replace

from adaptmt.data.domain import Domain
from adaptmt.data.text import Corpus, Text
from adaptmt.errors import AdaptmtError, require
from adaptmt.experiments.job import Job
from adaptmt.experiments.plans.orders import Order
from adaptmt.experiments.plans.syllabus import Syllabus
from adaptmt.experiments.steps.stages import Lessons
from adaptmt.experiments.steps.teaching import (
    AnyMemory,
    Importance,
    Inheriting,
    Memorising,
    Teaching,
)
from adaptmt.experiments.steps.translation import Translation
from adaptmt.experiments.system import System
from adaptmt.storage.paths import exists
from adaptmt.training.example_files import Stored

Memories = dict[str, AnyMemory]  # of one domain, by the name of each direction


class OldDomains:
    def __init__(self, job: Job, syllabus: Syllabus) -> None:
        self.job, self.syllabus = job, syllabus
        self._samples: dict[str, Text] = {}  # every order draws the same ones

    def importance(self, teacher: System, old: Order) -> Importance:
        def sample(domain: Domain, directions: int) -> Corpus:
            require(
                bool(domain.dev), f"{domain.location}: ewc needs dev pairs that are not in test."
            )
            size = max(self.job.ewc.sentences // directions, 1)
            return Corpus(domain.src, domain.tgt, domain.dev.split(size, self.job.seed)[0])

        groups = [self.syllabus.domains[name] for name in old]
        domains = tuple(tuple(sample(each, len(group)) for each in group) for group in groups)
        label = f"ewc after {' > '.join(old)}"
        return Importance(teacher.weights, domains, self.job.train.precision, label=label)

    def lessons(self, teacher: System, old: Order, rival: System | None) -> Lessons:
        scd, general = self.job.scd, self.syllabus.general

        def teaching(domain: Domain) -> Teaching:
            label = f"teacher after {' > '.join(old) or 'no domain'}: {domain.name}"
            translation = Translation(teacher.turned(domain), self._text(domain), label=label)
            return Teaching(translation, rival and rival.turned(domain), scd.feature, label=label)

        domains = [[general]] if general and scd.text == "pool" else []
        domains += [self.syllabus.domains[name] for name in old]
        groups = [tuple(map(teaching, directions)) for directions in domains]
        return tuple(group if len(group) > 1 else group[0] for group in groups)

    def first_memories(
        self, base: System, start: System, inherited: Mapping[str, Stored]
    ) -> list[Memories]:
        """Of general text and of the known domains. An earlier run's are better than new ones."""
        left = {name: _inherit(name, stored) for name, stored in inherited.items()}
        known = []
        for directions in map(self.syllabus.domains.__getitem__, self.syllabus.known):
            if all(each.name in left for each in directions):
                known.append({each.name: left.pop(each.name) for each in directions})
            else:
                known.append(self.memories(start, directions))
        general = self.syllabus.general
        zero = left or (self.memories(base, [general]) if general else None)
        return [zero, *known] if zero else known

    def memories(self, teacher: System, directions: list[Domain]) -> Memories:
        # The translation is only a path for soft targets, so greedy search will do.
        greedy = replace(teacher, decode=replace(teacher.decode, beam=1))
        size, found = max(self.job.scd_plus.sentences // len(directions), 1), Memories()
        for domain in directions:
            label, text = f"memory of {domain.name}", self._from_pool(domain, size)
            translation = Translation(greedy.turned(domain), text, label=label)
            found[domain.name] = Memorising(translation, label=label)
        return found

    def _text(self, domain: Domain) -> Text:
        """What SCD distils on."""
        scd, general = self.job.scd, self.syllabus.general
        if scd.text == "pool":
            return self._from_pool(domain, scd.sentences or self.job.scd_plus.sentences)
        if scd.text == "dev":
            return domain.unlabelled.sample(scd.sentences, self.job.seed)
        if general is None:
            raise AdaptmtError("scd.text is general, but the job has no `general` folder.")
        if domain.name not in self._samples:
            own = domain.unlabelled  # gives the size, and makes each domain's sample another
            pool, seed = (
                general.turned(domain.src, general.tgt).pool,
                f"{self.job.seed} {own.digest}",
            )
            self._samples[domain.name] = pool.sample(scd.sentences or len(own), seed)
        return self._samples[domain.name]

    def _from_pool(self, domain: Domain, size: int) -> Text:
        if domain.name not in self._samples:
            self._samples[domain.name] = domain.pool.sample(size, self.job.seed)
        return self._samples[domain.name]


def _inherit(name: str, stored: Stored) -> AnyMemory:
    require(exists(stored.path), f"{stored.path}, the memory of {name}, is gone.")
    original, label = stored.path.parent.name, f"memory of {name}"
    return Inheriting(original, stored.src, stored.tgt, stored.path, label=label)
