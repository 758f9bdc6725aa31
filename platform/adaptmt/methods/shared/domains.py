"""A job's domains: those to learn, those that the model knows already, and general text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from adaptmt.data.domain import Domain

Order = tuple[str, ...]


@dataclass(frozen=True)
class JobDomains:
    by_name: dict[str, list[Domain]]  # each in its directions
    known: Order
    general: Domain | None
    updated: Order = ()  # known domains that have new training pairs
    learnt_files: frozenset[str] = frozenset()  # the checksums that an earlier job has recorded

    @property
    def new(self) -> list[str]:
        return [name for name in self.by_name if name not in self.known or name in self.updated]

    @property
    def directions(self) -> list[tuple[str, str]]:
        return list(dict.fromkeys((x.src, x.tgt) for x in self.flat(self.by_name)))

    @property
    def everything(self) -> list[Domain]:
        return [*self.flat(self.by_name), *filter(None, [self.general])]

    def flat(self, names: Iterable[str]) -> list[Domain]:
        return [direction for name in names for direction in self.by_name[name]]

    def scored(self, split: str) -> list[Domain]:
        """New domains need references. The others are scored if they have some."""
        others = (name for name in self.by_name if name not in self.new)
        known = [each for each in self.flat(others) if each.has_references(split)]
        general = [self.general] if self.general and self.general.has_references(split) else []
        return [*known, *self.flat(self.new), *general]
