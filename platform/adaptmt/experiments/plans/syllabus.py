"""A job's domains: those to learn, those that the model knows already, and general text."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from adaptmt.corpus.domain import UNLABELLED, Domain, domain_names, in_directions
from adaptmt.errors import require
from adaptmt.experiments.job import MONOLINGUAL_METHODS, Job
from adaptmt.experiments.plans.earlier import Earlier
from adaptmt.experiments.plans.orders import Order

Opened = dict[Domain, Domain]


@dataclass(frozen=True)
class Syllabus:
    domains: dict[str, list[Domain]]  # each in its directions
    known: Order
    general: Domain | None
    earlier: Earlier | None

    @classmethod
    def of(cls, job: Job) -> "Syllabus":
        earlier = Earlier(job, job.continues) if job.continues else None
        known = earlier.known if earlier else tuple(job.known or ())
        recorded = earlier.languages if earlier else {}
        # Only an earlier run's domains may be gone, since it has a record of them.
        named = [*(job.domains or ()), *known, *job.languages]
        present = domain_names(job.data, [name for name in named if name not in recorded], job.src)
        elsewhere = job.general and job.general.resolve()
        names = job.domains or [x for x in present if (job.data / x).resolve() != elsewhere]
        require(bool(set(names) - set(known)), "no domain is left to learn: all are known already.")
        languages = job.languages | recorded
        usual, halved = [f"{job.src}>{job.tgt}"], job.eval.halve_dev
        domains = {
            name: in_directions(job.data / name, languages.get(name, usual), halved)
            for name in dict.fromkeys([*known, *names])
        }
        general = None
        if job.general:
            general = Domain(job.general.absolute(), job.src, job.tgt, halved_dev=halved)
            require(job.general.is_dir(), f"{job.general}: no such folder, for `general`.")
            require(
                general.name not in domains,
                f"{general.name!r} is both a domain and the folder of `general`.",
            )
        syllabus = cls(domains, known, general, earlier)
        adapting = [each for _, each in job.by_method() if each.method != "base"]
        needs_pairs = any(x.method not in MONOLINGUAL_METHODS or x.knn.after for x in adapting)
        for domain in syllabus.flat(syllabus.new) if adapting else ():
            require(
                domain.has("train") or (domain.has_monolingual and not needs_pairs),
                f"{domain.path('train', domain.src)}: no such file"
                + (
                    ". To add domains to a model that has learnt this one already, set "
                    "`continues` to its run."
                    if needs_pairs
                    else f", and no {UNLABELLED}.{domain.tgt} beside it."
                ),
            )
        return syllabus

    def reusing(self, opened: Opened) -> "Syllabus":
        """With the domains of other plans where they are the same, so that none is read twice."""
        domains = {k: [opened.setdefault(x, x) for x in each] for k, each in self.domains.items()}
        general = self.general and opened.setdefault(self.general, self.general)
        return replace(self, domains=domains, general=general)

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
