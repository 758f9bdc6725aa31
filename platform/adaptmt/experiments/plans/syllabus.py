"""A job's domains: those to learn, those that the model knows already, and general text."""

from collections.abc import Iterable
from dataclasses import dataclass

from adaptmt.corpus.domain import Domain, domain_names, in_directions
from adaptmt.errors import require
from adaptmt.experiments.job import Job
from adaptmt.experiments.plans.earlier import Earlier
from adaptmt.experiments.plans.orders import Order


@dataclass(frozen=True)
class Syllabus:
    domains: dict[str, list[Domain]]  # each in its directions
    known: Order
    general: Domain | None

    @classmethod
    def of(cls, job: Job, earlier: Earlier | None) -> "Syllabus":
        known, general = earlier.known if earlier else tuple(job.known or ()), None
        recorded = earlier.languages if earlier else {}
        names = domain_names(job.data, job.domains, job.src)
        if job.general:
            require(job.general.is_dir(), f"{job.general}: no such folder, for `general`.")
            general = Domain(job.general.absolute(), job.src, job.tgt)
            if not job.domains and (job.data / general.name).resolve() == job.general.resolve():
                names = [name for name in names if name != general.name]
            require(
                general.name not in (*known, *names),
                f"{general.name!r} is both a domain and the folder of `general`.",
            )
        require(bool(set(names) - set(known)), "no domain is left to learn: all are known already.")
        # Only an earlier run's domains may be gone, since it has a record of them.
        named = [name for name in (*known, *job.languages) if name not in recorded]
        domain_names(job.data, named, job.src)
        languages = job.languages | recorded
        domains = {
            name: in_directions(job.data / name, languages.get(name, [f"{job.src}>{job.tgt}"]))
            for name in dict.fromkeys([*known, *names])
        }
        syllabus = cls(domains, known, general)
        if any(each.method != "base" for _, each in job.by_method()):
            for domain in syllabus.flat(syllabus.new):
                require(
                    domain.has("train"),
                    f"{domain.path('train', domain.src)}: no such file. To add domains to a model "
                    "that has learnt this one already, set `continues` to its run.",
                )
        return syllabus

    @property
    def new(self) -> list[str]:
        return [name for name in self.domains if name not in self.known]

    @property
    def directions(self) -> list[tuple[str, str]]:
        return list(dict.fromkeys((x.src, x.tgt) for x in self.flat(self.domains)))

    def flat(self, names: Iterable[str]) -> list[Domain]:
        return [direction for name in names for direction in self.domains[name]]

    def scored(self, split: str) -> list[Domain]:
        """New domains need references. The others are scored if they have some."""
        known = [each for each in self.flat(self.known) if each.has_references(split)]
        general = [self.general] if self.general and self.general.has_references(split) else []
        return [*known, *self.flat(self.new), *general]
