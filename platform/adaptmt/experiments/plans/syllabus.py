"""A job's domains: those to learn, those that the model knows already, and general text."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from adaptmt.data.domain import Domain, in_directions, scored_text_of
from adaptmt.data.layout import UNLABELLED, domain_names, location_of, name_of
from adaptmt.data.remote import fetched_data
from adaptmt.errors import require
from adaptmt.experiments.job import MONOLINGUAL_METHODS, Job
from adaptmt.experiments.plans.earlier import Earlier
from adaptmt.experiments.plans.orders import Order
from adaptmt.storage.paths import is_dir

Opened = dict[Domain, Domain]


@dataclass(frozen=True)
class Syllabus:
    domains: dict[str, list[Domain]]  # each in its directions
    known: Order
    general: Domain | None
    earlier: Earlier | None

    @classmethod
    def of(cls, job: Job) -> Syllabus:
        earlier = Earlier(job, job.continues) if job.continues else None
        known = earlier.known if earlier else tuple(job.known or ())
        recorded = earlier.languages if earlier else {}
        # Only an earlier run's domains may be gone, since it has a record of them.
        named = [*(job.domains or ()), *known, *job.languages]
        fetched_data(job.data, job.domains and named)
        if job.general:
            fetched_data(job.general)
        present = domain_names(job.data, [name for name in named if name not in recorded], job.src)
        elsewhere = job.general and job.general.resolve().with_name(name_of(job.general.resolve()))
        names = job.domains or [x for x in present if (job.data / x).resolve() != elsewhere]
        require(bool(set(names) - set(known)), "no domain is left to learn: all are known already.")
        languages = job.languages | recorded
        usual = [f"{job.src}>{job.tgt}"]
        domains = {
            name: in_directions(
                _domain(job, location_of(job.data, name)), languages.get(name, usual)
            )
            for name in dict.fromkeys([*known, *names])
        }
        general = _domain(job, job.general.absolute()) if job.general else None
        if general:
            is_there = is_dir(general.location) or any(general.files.layout[:2])
            require(is_there, f"{job.general}: no such folder or file, for `general`.")
            require(
                general.name not in domains,
                f"{general.name!r} is both a domain and the folder of `general`.",
            )
        if isinstance(job.encoding, dict):  # or a misspelt name would go unnoticed
            domain_names(job.data, set(job.encoding) - {general and general.name}, job.src)
        among = scored_text_of([*chain(*domains.values()), *filter(None, [general])])
        domains = {k: [replace(x, among=among) for x in each] for k, each in domains.items()}
        general = general and replace(general, among=among)
        syllabus = cls(domains, known, general, earlier)
        adapting = [each for _, each in job.by_method() if each.method != "base"]
        needs_pairs = any(x.method not in MONOLINGUAL_METHODS or x.knn.after for x in adapting)
        for domain in syllabus.flat(syllabus.new) if adapting else ():
            require(
                domain.has("train") or (domain.has_monolingual and not needs_pairs),
                f"{domain.files.path('train', 0)}: no such file"
                + (
                    ". To add domains to a model that has learnt this one already, set "
                    "`continues` to its run."
                    if needs_pairs
                    else f", and no {UNLABELLED}.{domain.tgt} beside it."
                ),
            )
        return syllabus

    def reusing(self, opened: Opened) -> Syllabus:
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

    @property
    def everything(self) -> list[Domain]:
        return [*self.flat(self.domains), *filter(None, [self.general])]

    def flat(self, names: Iterable[str]) -> list[Domain]:
        return [direction for name in names for direction in self.domains[name]]

    def scored(self, split: str) -> list[Domain]:
        """New domains need references. The others are scored if they have some."""
        known = [each for each in self.flat(self.known) if each.has_references(split)]
        general = [self.general] if self.general and self.general.has_references(split) else []
        return [*known, *self.flat(self.new), *general]


def _domain(job: Job, location: Path) -> Domain:
    encoding = (
        job.encoding.get(name_of(location)) if isinstance(job.encoding, dict) else job.encoding
    )
    halved, keep_out = job.eval.halve_dev, job.eval.keep_out
    return Domain(location, job.src, job.tgt, False, halved, encoding, keep_out)
