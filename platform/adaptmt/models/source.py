"""Finding a model: a folder, or a hub name pinned to one revision."""

import hashlib
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from adaptmt.errors import AdaptmtError, require
from adaptmt.storage.location import Location, locate
from adaptmt.storage.paths import children, is_dir

SMALL_FILES = ["*.json", "*.model", "*.spm", "*.txt"]
WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]  # in order of preference
ALL_FILES = SMALL_FILES + WEIGHT_FILES


@dataclass(frozen=True)
class ModelSource:
    """A reference to a model, which any node can load."""

    name: str  # a hub name, an absolute path or an s3:// URI
    revision: str | None = None  # None for a folder
    copy: Location | None = field(default=None, compare=False)  # for nodes that lack the folder

    @classmethod
    def find(cls, name: str, pinned: Mapping[str, str] | None = None) -> "ModelSource":
        """A hub name takes the revision after its `@`, or the one in `pinned`, or the newest."""
        folder = locate(name)
        if folder.is_remote or is_dir(folder.path):
            require((folder / "config.json").is_stored(), f"{name} holds no model: no config.json.")
            return cls(str(folder.resolve()))
        name, _, revision = name.partition("@")
        wanted = revision or (pinned or {}).get(name)
        return cls(name, _download(name, wanted, ["config.json"]).name)

    @property
    def pinned_name(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name

    def small_files(self) -> Path:
        """Return a local folder with the config and the tokenizer."""
        return self._fetch(SMALL_FILES)

    def _fetch(self, patterns: list[str], quiet: bool = True) -> Path:
        if self.revision is not None:
            return _download(self.name, self.revision, patterns, quiet)
        folder = self.copy or locate(self.name)
        return folder.fetch(lambda x: x.parent == folder.path and any(map(x.match, patterns)))

    def all_files(self) -> Path:
        """Return a local folder that has the weights too."""
        folder = self.small_files()
        for pattern in WEIGHT_FILES:
            # Some shards may be missing, so it asks even if one is there.
            self._fetch([pattern], quiet=bool(children(folder, pattern)))
            if children(folder, pattern):
                return folder
        raise AdaptmtError(f"{self.name} holds no weights: no {' or '.join(WEIGHT_FILES)}.")

    def files(self) -> list[Path]:
        folder = self.all_files()
        if self.revision is None:
            self._fetch(ALL_FILES)
        return sorted(path for pattern in ALL_FILES for path in children(folder, pattern))

    def identity(self) -> str:
        """Return a name that changes when the model does, and not when it moves."""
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
