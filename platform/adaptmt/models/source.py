"""Finding a model: a folder, or a hub name pinned to one revision."""

import hashlib
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from adaptmt.errors import AdaptmtError, require
from adaptmt.storage.access import fetched
from adaptmt.storage.paths import children, exists, is_dir
from adaptmt.storage.places import copies_above, located

SMALL_FILES = ["*.json", "*.model", "*.spm", "*.txt"]
WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]  # in order of preference
ALL_FILES = SMALL_FILES + WEIGHT_FILES


@dataclass(frozen=True)
class ModelSource:
    name: str
    revision: str | None = None  # None for a folder
    copy: Path | None = field(default=None, compare=False)  # of that folder, on a worker's node

    @classmethod
    def find(cls, name: str) -> "ModelSource":
        folder = located(name)
        fetched(folder, lambda file: file.parent == folder and any(map(file.match, ALL_FILES)))
        if is_dir(folder):
            require(exists(folder / "config.json"), f"{name} holds no model: no config.json.")
            return cls(str(folder.resolve()))
        require(not copies_above(folder), f"{name} holds no model: no config.json.")
        return cls(name, _download(name, None, ["config.json"]).name)

    def small_files(self) -> Path:
        """A local folder with the config and the tokenizer."""
        if self.revision is None:
            return self.copy or Path(self.name)
        return _download(self.name, self.revision, SMALL_FILES)

    def all_files(self) -> Path:
        """A local folder that has the weights too."""
        folder = self.small_files()
        for pattern in WEIGHT_FILES:
            if self.revision is not None:
                cached = bool(children(folder, pattern))  # perhaps only some shards, so still ask
                _download(self.name, self.revision, [pattern], quiet=cached)
            if children(folder, pattern):
                return folder
        raise AdaptmtError(f"{self.name} holds no weights: no {' or '.join(WEIGHT_FILES)}.")

    def files(self) -> list[Path]:
        folder = self.all_files()
        return sorted(path for pattern in ALL_FILES for path in children(folder, pattern))

    def identity(self) -> str:
        """Changes when the model does, and not when it moves."""
        if self.revision is not None:
            return self.revision
        sha = hashlib.sha256()
        for path in self.files():
            with path.open("rb") as file:
                sha.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
        return sha.hexdigest()


def _download(name: str, revision: str | None, patterns: list[str], quiet: bool = True) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars, tqdm

    tqdm.monitor_interval = 0  # or even a hidden bar leaves a thread, which rules out forks
    try:
        with disable_progress_bars() if quiet else nullcontext():
            return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise AdaptmtError(
            f"model {name!r} is not a folder, and the Hugging Face hub did not give it: {cause}"
        ) from None
