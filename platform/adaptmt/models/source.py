"""Finding a model: a folder, or a hub name pinned to one revision."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from adaptmt.errors import AdaptmtError, require
from adaptmt.storage.files import read_json
from adaptmt.storage.location import Location, locate
from adaptmt.storage.paths import children, exists, is_dir

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
PROMPT = "adaptmt_prompt.txt"  # a saved model has it if its prompt is not the default
SMALL_FILES = ["*.json", "*.model", "*.spm", "*.txt", "*.jinja"]
WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]  # in order of preference
ADAPTER_FILES = ["adapter_model.safetensors", "adapter_model.bin"]
FOLDER_HASH = re.compile("[0-9a-f]{64}")


def holds_a_model(folder: Location) -> bool:
    return any((folder / each).is_stored() for each in (CONFIG, ADAPTER_CONFIG))


@dataclass(frozen=True)
class ModelSource:
    """A reference to a model, which any node can load."""

    name: str  # a hub name, an absolute path or an s3:// URI
    revision: str | None = None  # None for a folder
    copy: Location | None = field(default=None, compare=False)  # for nodes that lack the folder
    base: "ModelSource | None" = None  # the model to which it belongs, if it is a LoRA adapter
    prompt: str | None = None  # in place of the model's own

    @classmethod
    def find(
        cls, name: str, pinned: Mapping[str, str] | None = None, prompt: str | None = None
    ) -> "ModelSource":
        """A hub name takes the revision after its `@`, or the one in `pinned`, or the newest."""
        folder, revision = locate(name), None
        if folder.is_remote or is_dir(folder.path):
            require(holds_a_model(folder), f"{name} holds no model: no {CONFIG}.")
            name, files = str(folder.resolve()), cls(str(folder.resolve()))._fetch([ADAPTER_CONFIG])
        else:
            name, _, wanted = name.partition("@")
            files = _download(name, wanted or (pinned or {}).get(name), [ADAPTER_CONFIG])
            revision = files.name
        base = _base_of(files, name, pinned) if exists(files / ADAPTER_CONFIG) else None
        return cls(name, revision, base=base, prompt=prompt)

    @property
    def pinned_name(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name

    @property
    def whole(self) -> "ModelSource":
        """The source of the config and of all the weights but an adapter's."""
        return self.base or self

    def small_files(self) -> Path:
        """Return a local folder with the config and the tokenizer."""
        return self._fetch(SMALL_FILES)

    def tokenizer_files(self) -> Path:
        """An adapter may bring a tokenizer, such as one with another chat template."""
        own = self.small_files()
        return own if exists(own / "tokenizer_config.json") else self.whole.small_files()

    def template(self) -> str | None:
        """Return the prompt that was given, or else the one with which the model was trained."""
        if self.prompt is None and exists(file := self.small_files() / PROMPT):
            return file.read_bytes().decode()
        return self.prompt or (self.base.template() if self.base else None)

    def _fetch(self, patterns: list[str], quiet: bool = True) -> Path:
        if self.revision is not None:
            return _download(self.name, self.revision, patterns, quiet)
        folder = self.copy or locate(self.name)
        return folder.fetch(lambda x: x.parent == folder.path and any(map(x.match, patterns)))

    def all_files(self) -> Path:
        """Return a local folder that has the weights too."""
        folder = self.small_files()
        for pattern in self._weight_files:
            # Some shards may be missing, so it asks even if one is there.
            self._fetch([pattern], quiet=bool(children(folder, pattern)))
            if children(folder, pattern):
                return folder
        raise AdaptmtError(f"{self.name} holds no weights: no {' or '.join(self._weight_files)}.")

    def files(self) -> list[Path]:
        folder, patterns = self.all_files(), SMALL_FILES + self._weight_files
        if self.revision is None:
            self._fetch(patterns)
        return sorted(path for pattern in patterns for path in children(folder, pattern))

    def identity(self) -> str:
        """Return a name that changes when the model does, and not when it moves."""
        if self.revision is not None and not self.base:
            return self.revision
        sha = hashlib.sha256(self.base.identity().encode() if self.base else b"")
        for path in self.files():
            with path.open("rb") as file:
                sha.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
        return sha.hexdigest()

    @property
    def _weight_files(self) -> list[str]:
        return ADAPTER_FILES if self.base else WEIGHT_FILES


def _base_of(adapter: Path, name: str, pinned: Mapping[str, str] | None) -> ModelSource:
    """In an adapter of ours, the revision of a folder is its hash."""
    config = read_json(adapter / ADAPTER_CONFIG)
    named, revision = config.get("base_model_name_or_path"), config.get("revision")
    advice = f"Set base_model_name_or_path in its {ADAPTER_CONFIG}."
    require(isinstance(named, str) and bool(named), f"the adapter {name} names no model. {advice}")
    folder = locate(named)
    is_folder = folder.is_remote or is_dir(folder.path)
    require(
        not (is_folder and (folder / ADAPTER_CONFIG).is_stored()),
        f"the adapter {name} names another adapter as its model. {advice}",
    )
    try:
        base = ModelSource.find(
            f"{named}@{revision}" if revision and not is_folder else named, pinned
        )
    except AdaptmtError as error:
        raise AdaptmtError(f"the adapter {name} needs its model, but {error} {advice}") from None
    require(
        not (is_folder and FOLDER_HASH.fullmatch(revision or "")) or base.identity() == revision,
        f"{base.name} has changed since the adapter {name} was trained on it.",
    )
    return base


def _download(name: str, revision: str | None, patterns: list[str], quiet: bool = True) -> Path:
    from httpx2 import HTTPError
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars, tqdm

    tqdm.monitor_interval = 0  # or even a hidden bar leaves a thread, which rules out forks
    # With a config among the patterns, the hub's client never warns that none has matched.
    wanted = [*patterns, CONFIG, ADAPTER_CONFIG]
    download = partial(snapshot_download, name, revision=revision, allow_patterns=wanted)
    try:
        with disable_progress_bars() if quiet else nullcontext():
            return Path(download())
    except (HTTPError, OSError, ValueError) as error:
        with suppress(OSError, ValueError):  # after a proxy's error, the client tries no cache
            return Path(download(local_files_only=True))
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise AdaptmtError(
            f"model {name!r} is not a folder, and the Hugging Face hub did not give it: {cause}"
        ) from None
