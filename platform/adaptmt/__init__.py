"""Teach a Hugging Face translation model new domains."""

import os

from adaptmt.api import Results, export, load, read_pairs, read_results, run
from adaptmt.errors import AdaptmtError

__all__ = ["AdaptmtError", "Results", "export", "load", "read_pairs", "read_results", "run"]

# Has torch ask Linux for huge pages. Otherwise every large tensor is faulted in 4 KB at a time.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
