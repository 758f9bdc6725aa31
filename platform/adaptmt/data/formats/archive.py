"""The ZIP archives that Word and Excel files are."""

import io
import posixpath
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from lxml import etree

from adaptmt.data.formats.xml_files import Element, parsed
from adaptmt.data.user_file import MAX_UNSTREAMED_BYTES, UserFile, decoded, require_within
from adaptmt.errors import AdaptmtError, require

MAX_PARTS = 10_000


class Archive:
    def __init__(self, file: UserFile, kind: str) -> None:
        """`kind` is what it should be, such as `a workbook`."""
        self._file, self._kind = file, kind
        with self.reading(), file.open(MAX_UNSTREAMED_BYTES) as stream:
            self.content = stream.read(MAX_UNSTREAMED_BYTES + 1)
            require_within(len(self.content), MAX_UNSTREAMED_BYTES, str(file))
            self._zip = zipfile.ZipFile(io.BytesIO(self.content))
        parts = self._zip.infolist()
        require(len(parts) <= MAX_PARTS, f"{file}: has more than the limit of {MAX_PARTS:,} parts.")
        require_within(
            sum(each.file_size for each in parts), MAX_UNSTREAMED_BYTES, f"{file}, unpacked"
        )

    @contextmanager
    def reading(self, own: type[Exception] = OSError) -> Iterator[None]:
        damage = zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, own
        try:
            yield
        except damage as error:
            cause = error.args[0] if error.args else error
            raise AdaptmtError(
                f"{self._file}: not {self._kind} that can be read: {cause}"
            ) from None

    def tree(self, part: str) -> Element:
        name = f"{self._file}, {part}"
        with self.reading(), self._zip.open(part) as stream:
            return parsed("".join(decoded(stream, name)), name)  # type: ignore[arg-type]

    def related(self, part: str = "") -> dict[str, tuple[str, str]]:
        """Return the kind and the name of each part that this one refers to, by its id."""
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        inside = (
            (x for x in self.tree(listing) if x.get("TargetMode") != "External")
            if not part or listing in self._zip.NameToInfo
            else ()
        )
        return {
            each.get("Id"): (
                posixpath.basename(each.get("Type", "")),
                posixpath.normpath(posixpath.join("/", folder, each.get("Target", "")))[1:],
            )
            for each in inside
        }

    @property
    def main_part(self) -> str:
        with self.reading():
            return dict(self.related().values())["officeDocument"]

    def saved(self, changed: Mapping[str, Element]) -> bytes:
        """Every other part stays as it is, in its order."""
        if not changed:
            return self.content
        with self.reading(), zipfile.ZipFile(written := io.BytesIO(), "w") as archive:
            for part in self._zip.infolist():
                if (root := changed.get(part.filename)) is None:
                    archive.writestr(part, self._zip.read(part))
                else:
                    archive.writestr(part, etree.tostring(root, encoding="UTF-8", standalone=True))
        return written.getvalue()
