"""The orders in which a job learns its domains."""

import itertools
import math
import random
from collections.abc import Sequence

from adaptmt.errors import require
from adaptmt.methods.shared.domains import Order
from adaptmt.runs.job import Job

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


def place_in(order: Sequence[str], column: str) -> int | None:
    """Return the place from 1 of a domain, or of a direction of one such as `greek:el-en`."""
    name = column if column in order else column.rpartition(":")[0]
    return order.index(name) + 1 if name in order else None
