"""The same pairs in every format, and in the ways that people save each. None uses our readers."""

import csv
import gzip
import io
import json
import unicodedata
from compression import zstd
from xml.sax.saxutils import escape

import openpyxl
import pyarrow
import pyarrow.parquet
from babel.messages import Catalog
from babel.messages.pofile import write_po


def table(pairs, header=("en", "de"), above=(), gaps=False):
    rows = [*above, *([header] if header else [])]
    for number, pair in enumerate(pairs):
        rows += [pair, *([(), ("", "")] if gaps and number % 50 == 7 else [])]
    return rows


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def quoted(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def xlsx(*sheets):
    book, saved = openpyxl.Workbook(write_only=True), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            cells = [openpyxl.cell.WriteOnlyCell(sheet, value) for value in row]
            for cell in (each for each in cells if isinstance(each.value, str)):
                cell.data_type = "s"  # even if it begins with =
            sheet.append(cells)
    book.save(saved)
    return saved.getvalue()


def records(pairs, keys=("en", "de"), nested=False):
    flat = [dict(zip(keys, pair, strict=True)) for pair in pairs]
    return [{"id": n, **({"translation": x} if nested else x)} for n, x in enumerate(flat)]


def jsonl(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


def parquet(rows):
    saved = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), saved)
    return saved.getvalue()


def xml(body, encoding="UTF-8", doctype=""):
    return f'<?xml version="1.0" encoding="{encoding}"?>\n{doctype}{body}\n'


def tagged(start, end):
    def mark(text):
        first, space, rest = escape(text).partition(" ")
        return f"{start}{first}{end}{space}{rest}"

    return mark


def tmx(units, languages=("en", "de"), mark=escape, **options):
    def unit(texts):
        sides = zip(languages, texts, strict=True)
        return "".join(f'<tuv xml:lang="{x}"><seg>{mark(text)}</seg></tuv>' for x, text in sides)

    body = "".join(f'<tu><prop type="x">no</prop>{unit(texts)}</tu>\n' for texts in units)
    return xml(f'<tmx version="1.4"><header srclang="en"/><body>\n{body}</body></tmx>', **options)


def xliff_1(pairs, languages=("en", "de"), mark=escape):
    units = "".join(
        f'<trans-unit id="{n}"><source>{mark(x)}</source><target>{mark(y)}</target>'
        "<alt-trans><source>old</source><target>alt</target></alt-trans></trans-unit>\n"
        for n, (x, y) in enumerate(pairs)
    )
    return xml(
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2"><file original="a" '
        f'source-language="{languages[0]}" target-language="{languages[1]}">'
        f"<body><group>\n{units}</group></body></file></xliff>"
    )


def xliff_2(pairs, languages=("en", "de"), mark=escape):
    units = "".join(
        f'<unit id="{n}"><segment><source>{mark(x)}</source><target>{mark(y)}</target></segment>'
        "<ignorable><source> </source></ignorable></unit>\n"
        for n, (x, y) in enumerate(pairs)
    )
    return xml(
        '<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" '
        f'srcLang="{languages[0]}" trgLang="{languages[1]}"><file id="a">\n{units}</file></xliff>'
    )


def po(pairs, language="de", charset="utf-8"):
    catalogue, saved = Catalog(language, charset=charset, fuzzy=False), io.BytesIO()
    for number, (source, target) in enumerate(pairs):
        catalogue.add(source, target, context=str(number))
    write_po(saved, catalogue)
    return saved.getvalue().decode(charset)


def sides(pairs, endings=("en", "de")):
    return {x: "".join(f"{pair[n]}\n" for pair in pairs) for n, x in enumerate(endings)}


# Each gives the contents of its files, by their endings.
CLEAN = {
    "aligned": sides,
    "tsv": lambda pairs: {"tsv": tsv(table(pairs))},
    "csv": lambda pairs: {"csv": quoted(table(pairs))},
    "xlsx": lambda pairs: {"xlsx": xlsx(table(pairs))},
    "jsonl": lambda pairs: {"jsonl": jsonl(records(pairs), ensure_ascii=False)},
    "parquet": lambda pairs: {"parquet": parquet(records(pairs))},
    "tmx": lambda pairs: {"tmx": tmx(pairs)},
    "xliff 1.2": lambda pairs: {"xlf": xliff_1(pairs)},
    "xliff 2.0": lambda pairs: {"xliff": xliff_2(pairs)},
    "po": lambda pairs: {"po": po(pairs)},
}
TEXT_FORMATS = [name for name in CLEAN if name not in ("xlsx", "parquet")]
SAVINGS = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no final newline": lambda text: text.removesuffix("\n"),
    "blank lines at the end": lambda text: text + "\n\n",
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
}
TITLE = [("Kitchen texts, March",), ()]
TABLES = {
    "no header": {"header": None},
    "a title": {"above": TITLE},
    "empty rows": {"gaps": True},
    "capitals": {"header": ("EN", "DE")},
    "regions": {"header": ("en-US", "de_DE")},
    "names": {"header": (" English", "German (Germany)")},
    "native names": {"header": ("Englisch", "Deutsch")},
    "roles": {"header": ("Source", "TARGET")},
    "both": {"header": ("Source text (en)", "Target text (de-DE)")},
}
COMPRESSIONS = {
    "gz": gzip.compress,
    "zst": zstd.compress,
    "ZST": lambda data: zstd.compress(data[:99]) + zstd.compress(data[99:]),  # as `cat` joins two
}


def compressed(files, ending):
    return {
        f"{name}.{ending}": COMPRESSIONS[ending](data.encode() if isinstance(data, str) else data)
        for name, data in files.items()
    }


def variants(pairs):
    """Every way of saving `pairs`, by name."""
    found = {name: write(pairs) for name, write in CLEAN.items()}
    for name in CLEAN:
        for ending in COMPRESSIONS:
            found[f"{name}, {ending}"] = compressed(found[name], ending)
    for name in TEXT_FORMATS:
        for how, saved in SAVINGS.items():
            found[f"{name}, {how}"] = {k: saved(x) for k, x in found[name].items()}
        for stray in "\r\u2028\x85":
            broken = [tuple(side.replace(" ", stray, 1) for side in pair) for pair in pairs]
            found[f"{name}, stray {stray!r}"] = CLEAN[name](broken)
    for how, options in TABLES.items():
        rows = table(pairs, **options)
        found[f"tsv, {how}"], found[f"csv, {how}"] = {"tsv": tsv(rows)}, {"csv": quoted(rows)}
        found[f"semicolons, {how}"] = {"csv": quoted(rows, ";")}
        found[f"xlsx, {how}"] = {"xlsx": xlsx(rows)}
    wide = [("ID", "de", "Note", "fr", "en"), *(("1", y, "", "Non.", x) for x, y in pairs)]
    turned, three = [pair[::-1] for pair in pairs], [(y, "Non.", x) for x, y in pairs]
    codes = tagged(
        '<bpt i="1">&lt;b&gt;</bpt><hi>', '</hi><ept i="1">&lt;/b&gt;</ept><ph>{\\i}</ph>'
    )
    wrapped = [tuple(side.replace(" ", "\n", 1) for side in pair) for pair in pairs]
    return found | {
        "aligned, regions": sides(pairs, ("EN", "de-DE")),
        "aligned, as .txt": sides(pairs, ("en.txt", "de.txt")),
        "tsv from a spreadsheet": {"tsv": quoted(table(wrapped), "\t").encode("utf-16")},
        "tsv, all quoted": {"tsv": quoted(table(pairs), "\t", quoting=csv.QUOTE_ALL)},
        "csv, more columns": {"CSV": "sep=;\n" + quoted(wide, ";")},
        "csv, lines in cells": {"csv": quoted(table(wrapped))},
        "csv, joined": {"csv": quoted(table(pairs[:9])) + "\ufeff" + quoted(table(pairs[9:]))},
        "xlsx, several sheets": {"xlsx": xlsx(TITLE, wide[:10], table(pairs[9:]))},
        "jsonl, escaped": {"jsonl": jsonl(records(pairs, ("src", "tgt")))},
        "jsonl, nested": {"jsonl": jsonl(records(turned, ("de-DE", "EN"), nested=True))},
        "parquet, nested": {"parquet": parquet(records(pairs, nested=True))},
        "tmx, inline tags": {"tmx": tmx(pairs, mark=codes)},
        "tmx, three languages": {"tmx": tmx(three, ("DE-de", "fr-FR", "en-US"))},
        "tmx, a dtd": {"tmx": tmx(pairs, doctype='<!DOCTYPE tmx SYSTEM "tmx14.dtd">')},
        "tmx, wrongly utf-16": {"tmx": tmx(pairs, encoding="utf-16")},
        "tmx, declared gb18030": {"tmx": tmx(pairs, encoding="GB18030").encode("gb18030")},
        "xliff 1.2, tags": {"xlf": xliff_1(pairs, mark=tagged('<g id="1">', '</g><x id="2"/>'))},
        "xliff 1.2, reversed": {"xlf": xliff_1(turned, ("de-DE", "en-GB"))},
        "xliff 2.0, tags": {"xlf": xliff_2(pairs, mark=tagged('<pc id="1">', '</pc><ph id="2"/>'))},
        "po, reversed": {"po": po(turned, "en_GB")},
        "po, declared gb18030": {"po": po(pairs, "de_DE", "gb18030").encode("gb18030")},
    }


def save(files, folder, stem="corpus"):
    """Returns the path of the first."""
    folder.mkdir(parents=True, exist_ok=True)
    for ending, content in files.items():
        raw = content.encode() if isinstance(content, str) else content
        (folder / f"{stem}.{ending}").write_bytes(raw)
    return folder / f"{stem}.{next(iter(files))}"
