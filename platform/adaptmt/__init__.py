"""Teach a Hugging Face translation model new domains."""

import os

# Has torch ask Linux for huge pages. Otherwise every large tensor is faulted in 4 KB at a time.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
