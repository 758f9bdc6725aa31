"""The first lines of the bundled sample, which are enough for tests and keep them quick."""

import atexit
import shutil
import tempfile
from pathlib import Path

from adaptmt.data.domain import SAMPLE as WHOLE_SAMPLE

LINES = {"train": 70, "dev": 15, "test": 15}
SAMPLE = Path(tempfile.mkdtemp(prefix="adaptmt-test-")).resolve() / "sample"
atexit.register(shutil.rmtree, SAMPLE.parent, ignore_errors=True)

for original in WHOLE_SAMPLE.glob("*/*"):
    copy = SAMPLE / original.relative_to(WHOLE_SAMPLE)
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_bytes(b"".join(original.read_bytes().splitlines(True)[: LINES[original.stem]]))
