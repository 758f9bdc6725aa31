"""All that decides a translation: a model, a direction, datastores, a glossary and settings."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from adaptmt.data.glossary_file import read_glossary, stored_terms, write_terms
from adaptmt.data.text import Pair
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.errors import AdaptmtError
from adaptmt.models.source import ModelSource
from adaptmt.storage.checksums import checksums_of, require_checksums
from adaptmt.storage.files import read_manifest, write_json
from adaptmt.storage.paths import children, is_file

FORMAT = 1
MANIFEST, GLOSSARY = "adaptmt.json", "glossary.jsonl"
IN_MLFLOW = Path("data/model")  # where an MLflow model holds its export


@dataclass(frozen=True)
class Package:
    model: ModelSource
    src: str
    tgt: str
    datastores: tuple[Path, ...] = ()
    decode: DecodeSettings = field(default_factory=DecodeSettings)
    seed: int = 0  # for sampling
    origin: str | None = None  # in words, if a job made it
    terms: tuple[Pair, ...] = field(default=(), repr=False)  # of its glossary

    @classmethod
    def open(cls, folder: Path) -> Package:
        """Open the folder of an export."""
        stored = read_manifest(folder / MANIFEST, FORMAT)
        require_checksums(folder, stored.get("checksums", {}), " Export it again.")
        try:
            return cls(
                ModelSource.find(str(folder)),
                datastores=tuple(folder / each for each in stored["datastores"]),
                decode=DecodeSettings(**stored["decode"]),
                terms=stored_terms(folder / GLOSSARY) if stored.get("terms") else (),
                **{key: stored[key] for key in ("src", "tgt", "seed", "origin")},
            )
        except (KeyError, TypeError) as error:
            raise AdaptmtError(f"{folder / MANIFEST} is damaged: {error!r}") from None

    def save(self, folder: Path) -> None:
        """The model and the datastores are in `folder` already."""
        stores = [each.relative_to(folder).as_posix() for each in self.datastores]
        fields = asdict(replace(self, terms=())) | {"terms": len(self.terms)}
        del fields["model"]
        if self.terms:
            write_terms(folder / GLOSSARY, self.terms)
        # Users may edit a config, and a datastore has checksums of its own.
        files = (x for x in children(folder) if is_file(x) and not x.name.endswith("config.json"))
        fields |= {"datastores": stores, "checksums": checksums_of(files, folder)}
        write_json(folder / MANIFEST, {"format": FORMAT} | fields)

    def with_glossary(self, file: Path | None) -> Package:
        """Add a glossary's terms. They replace any that it has for the same source."""
        added = tuple(read_glossary(file, self.src, self.tgt)) if file else ()
        sources = {source.casefold() for source, _ in added}
        return replace(
            self, terms=(*added, *(x for x in self.terms if x[0].casefold() not in sources))
        )

    def with_settings(self, **settings: Any) -> Package:
        """Change `seed` or any of the `decode` keys. None leaves one as it is."""
        given = {key: value for key, value in settings.items() if value is not None}
        seed, known = given.pop("seed", self.seed), asdict(self.decode)
        if unknown := given.keys() - known.keys():
            raise AdaptmtError(f"unknown setting {min(unknown)!r}. There are: {', '.join(known)}.")
        return replace(self, decode=replace(self.decode, **given), seed=seed)
