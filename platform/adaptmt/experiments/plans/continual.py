"""Stages for domain orders. Orders that begin alike share those stages."""

import itertools
import math
import random
from dataclasses import replace

from adaptmt.corpus.domain import Domain
from adaptmt.errors import require
from adaptmt.experiments.job import Job
from adaptmt.experiments.steps.training import Stage, Teaching
from adaptmt.experiments.steps.translation import Translation
from adaptmt.experiments.system import System

Order = tuple[str, ...]

MAX_ORDERS = 1000


def orders_of(job: Job, domains: list[str]) -> list[Order]:
    if job.orders is None:
        return [tuple(domains)]
    if isinstance(job.orders, list):
        require(bool(job.orders), "orders is empty.")
        for order in job.orders:
            require(
                0 < len(order) == len(set(order) & set(domains)),
                f"order [{', '.join(order)}] must name domains of [{', '.join(domains)}], "
                "none twice.",
            )
        return list(dict.fromkeys(map(tuple, job.orders)))
    possible = math.factorial(len(domains))
    count = possible if job.orders == "all" else min(job.orders, possible)
    require(0 < count <= MAX_ORDERS, f"orders asks for {count:,}; a job takes 1 to {MAX_ORDERS:,}.")
    if count == possible:
        return list(itertools.permutations(domains))
    chance, sampled = random.Random(job.seed), dict[Order, None]()
    while len(sampled) < count:
        sampled[tuple(chance.sample(domains, len(domains)))] = None
    return list(sampled)


class Curriculum:
    def __init__(self, job: Job, base: System, domains: dict[str, Domain]) -> None:
        self.job, self.base, self.domains = job, base, domains
        self._systems: dict[tuple[str, Order], System] = {}

    def after(self, method: str, seen: Order) -> System:
        """The system once `method` has learnt the domains `seen`, in that order."""
        if not seen:
            return self.base
        if (method, seen) not in self._systems:
            self._systems[method, seen] = replace(self.base, weights=self._stage(method, seen))
        return self._systems[method, seen]

    def _stage(self, method: str, seen: Order) -> Stage:
        job, old, new = self.job, seen[:-1], seen[-1]
        teacher = self.after(method, old)
        lessons = []
        if method == "scd" and old and (job.scd.alpha or job.scd.beta):
            new_domain = self.after("finetune", (new,)) if job.scd.beta else None
            for name in old:
                label = f"teacher after {' > '.join(old)}: {name}"
                translation = Translation(teacher, self.domains[name].unlabelled, label=label)
                lessons.append(Teaching(translation, new_domain, job.scd.feature, label=label))
        return Stage(
            teacher.weights,
            job.src,
            job.tgt,
            self.domains[new].train,
            job.train,
            job.seed,
            tuple(lessons),
            job.scd if lessons else None,
            label=f"{method if lessons else 'finetune'} {' > '.join(seen)}",
        )
