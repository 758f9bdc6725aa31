"""Finding a job's domains, and refusing those that lack what its methods need."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

from adaptmt.data.domain import Domain, in_directions, scored_text_of
from adaptmt.data.layout import UNLABELLED, domain_names, location_of, name_of
from adaptmt.data.remote import fetched_data
from adaptmt.errors import require
from adaptmt.methods.shared.domains import JobDomains, Order
from adaptmt.runs.continuing import EarlierJob
from adaptmt.runs.job import Job
from adaptmt.storage.checksums import checksum
from adaptmt.storage.paths import is_dir


def domains_of(job: Job, earlier: EarlierJob | None = None) -> JobDomains:
    earlier = earlier or (EarlierJob(job, job.continues) if job.continues else None)
    known = earlier.known if earlier else tuple(job.known or ())
    general = _general(job, fetched_data(job.general).absolute()) if job.general else None
    by_name = _by_name(job, known, earlier.languages if earlier else {}, general)
    updated = _updated(job, earlier, by_name) if earlier else ()
    require(
        bool(updated or set(by_name) - set(known)),
        "no domain is left to learn: all are known already, and none has new training pairs.",
    )
    if general:
        is_apart = general.name not in by_name
        require(is_apart, f"{general.name!r} is both a domain and the folder of `general`.")
    among = scored_text_of([*chain(*by_name.values()), *filter(None, [general])])
    by_name = {name: [replace(x, among=among) for x in each] for name, each in by_name.items()}
    general = general and replace(general, among=among)
    domains = JobDomains(
        by_name, known, general, updated, frozenset(earlier.checksums if earlier else ())
    )
    _require_text(job, domains)
    return domains


def _by_name(
    job: Job, known: Order, recorded: Mapping[str, list[str]], general: Domain | None
) -> dict[str, list[Domain]]:
    named = [*(job.domains or ()), *known, *job.languages]
    data = fetched_data(job.data, job.domains and named)
    # Only an earlier job's domains may be gone, since it has a record of them.
    present = domain_names(data, [name for name in named if name not in recorded], job.src)
    elsewhere = general and general.location.resolve().with_name(
        name_of(general.location.resolve())
    )
    names = job.domains or [x for x in present if (data / x).resolve() != elsewhere]
    # These calls refuse a misspelt name, which would otherwise go unnoticed.
    if isinstance(job.encoding, dict):
        domain_names(data, set(job.encoding) - {general and general.name}, job.src)
    for _, each in job.by_method():
        if each.method.retrieves and isinstance(each.knn.tau, dict):
            domain_names(data, each.knn.tau, job.src)
    languages, usual = {**job.languages, **recorded}, [f"{job.src}>{job.tgt}"]
    return {
        name: in_directions(_domain(job, location_of(data, name)), languages.get(name, usual))
        for name in dict.fromkeys([*known, *names])
    }


def _updated(job: Job, earlier: EarlierJob, by_name: dict[str, list[Domain]]) -> Order:
    """Return the known domains with a training file that the earlier job has not learnt."""
    asked = [name for name in job.domains or by_name if name in earlier.known]
    # A model folder records no files, so a domain is learnt again only if nothing else is asked.
    if not earlier.checksums and asked != job.domains:
        return ()

    def has_new_pairs(domain: Domain) -> bool:
        if not (any(domain.files.layout[:2]) and domain.has_references("train")):
            return False
        return not set(map(checksum, domain.files.training_paths)) <= earlier.checksums

    return tuple(name for name in asked if any(map(has_new_pairs, by_name[name])))


def _general(job: Job, location: Path) -> Domain:
    general = _domain(job, location)
    is_there = is_dir(location) or any(general.files.layout[:2])
    require(is_there, f"{job.general}: no such folder or file, for `general`.")
    return general


def _require_text(job: Job, domains: JobDomains) -> None:
    adapting = [each for _, each in job.by_method() if each.method.needs_text]
    needs_pairs = any(each.method.needs_pairs or each.trained_first for each in adapting)
    for domain in domains.flat(domains.new) if adapting else ():
        advice = (
            ". To add domains to a model that has learnt this one already, set `continues` to its "
            "output."
            if needs_pairs
            else f", and no {UNLABELLED}.{domain.tgt} beside it."
        )
        has_text = domain.has("train") or (domain.has_monolingual and not needs_pairs)
        require(has_text, f"{domain.files.path('train', 0)}: no such file{advice}")


def _domain(job: Job, location: Path) -> Domain:
    given = job.encoding
    encoding = given.get(name_of(location)) if isinstance(given, dict) else given
    halved, keep_out = job.eval.halve_dev, job.eval.keep_out
    return Domain(location, job.src, job.tgt, False, halved, encoding, keep_out, drafts=job.drafts)
