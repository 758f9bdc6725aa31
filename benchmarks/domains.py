"""The data that a benchmark is given."""

from pathlib import Path

from adaptmt.data.domain import Domain
from adaptmt.data.layout import domain_names


def domains_in(data: Path, src: str, tgt: str) -> list[Domain]:
    """A domain, or a folder of them."""
    if (alone := Domain(data, src, tgt)).has("test"):
        return [alone]
    return [Domain(data / name, src, tgt) for name in domain_names(data, [], src)]
