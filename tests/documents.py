"""Documents in every format, each with a way to read its texts back. None uses our own formats."""

import csv
import io
import json
import re
import zipfile
from html import escape
from types import SimpleNamespace

import lxml.html
import openpyxl
from babel.messages import Catalog
from babel.messages.pofile import read_po, write_po
from lxml import etree
from markdown_it import MarkdownIt

import writers
from adaptmt.data.formats.unit import Sides
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.serving.files import FileTranslation
from adaptmt.serving.review import Reviewed
from word_for_word import WordForWord

WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
PACKAGE = "http://schemas.openxmlformats.org/package/2006"


def translated(folder, ending, content, translate=None, tgt="de", seen=None, **options):
    """By default through the real pipeline, around a model that translates word for word."""
    pipeline = WordForWord().pipeline

    def review(lines, first_line=1):
        (seen if seen is not None else []).extend(lines)
        if translate:
            return [Reviewed(translate(each), []) for each in lines]
        return [Reviewed(x.text, x.flags(1)) for x in pipeline.render(lines, DecodeSettings())]

    loaded = SimpleNamespace(review=review, matches=lambda lines: [None] * len(lines))
    source, target = writers.save({ending: content}, folder, "in"), folder / f"out.{ending}"
    FileTranslation(lambda: loaded, Sides("en", tgt), source, target, **options).run()
    return target.read_bytes().decode() if isinstance(content, str) else target.read_bytes()


def docx(body, **parts):
    """`parts` are the contents of a header, a footer or the footnotes."""
    roots = {"document": "document", "header": "hdr", "footer": "ftr", "footnotes": "footnotes"}
    kind = "application/vnd.openxmlformats-officedocument.wordprocessingml"
    parts = {"document": f"<w:body>{body}</w:body>"} | parts

    def related(targets):
        links = (f'<Relationship Id="{k}" Type="{OFFICE}/{k}" Target="{x}"/>' for k, x in targets)
        return f'<Relationships xmlns="{PACKAGE}/relationships">{"".join(links)}</Relationships>'

    kinds = {x: f"{kind}.{x}" for x in parts} | {"document": f"{kind}.document.main"}
    types = "".join(
        f'<Override PartName="/word/{x}.xml" ContentType="{kinds[x]}+xml"/>' for x in parts
    )
    types += '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package'
    types += '.relationships+xml"/>'
    files = {
        "[Content_Types].xml": f'<Types xmlns="{PACKAGE}/content-types">{types}</Types>',
        "_rels/.rels": related([("officeDocument", "word/document.xml")]),
        "word/_rels/document.xml.rels": related((x, f"{x}.xml") for x in list(parts)[1:]),
    }
    for name, content in parts.items():
        spaces = f'xmlns:w="{WORD}" xmlns:r="{OFFICE}"'
        files[f"word/{name}.xml"] = f"<w:{roots[name]} {spaces}>{content}</w:{roots[name]}>"
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, writers.xml(content))
    return saved.getvalue()


def run(text, properties=""):
    inside = text if text.startswith("<w:") else f'<w:t xml:space="preserve">{text}</w:t>'
    return f"<w:r>{properties and f'<w:rPr><w:{properties}/></w:rPr>'}{inside}</w:r>"


def paragraph(*runs):
    return f"<w:p>{''.join(x if x.startswith('<w:') else run(x) for x in runs)}</w:p>"


def part_of(content, name="word/document.xml"):
    return etree.fromstring(zipfile.ZipFile(io.BytesIO(content)).read(name))


def _pot(texts):
    catalogue, saved = Catalog(fuzzy=False), io.BytesIO()
    for number, text in enumerate(texts):
        catalogue.add(text, context=str(number), locations=[("a.py", number)])
    write_po(saved, catalogue)
    return saved.getvalue().decode()


def _texts(xml, name):
    return [
        "".join(each.itertext()) for each in etree.fromstring(xml.encode()).iter(f"{{*}}{name}")
    ]


def _android(texts):
    escaped = (escape(re.sub(r"""["'\\@?]""", r"\\\g<0>", each), False) for each in texts)
    return (
        "<resources>"
        + "".join(f'\n  <string name="a">{x}</string>' for x in escaped)
        + "</resources>"
    )


def _cues(texts, comma):
    times = (f"{n:02}:00:00{comma}000 --> {n:02}:00:02{comma}000" for n in range(len(texts)))
    return "".join(
        f"{n}\n{x}\n{y}\n\n" for n, (x, y) in enumerate(zip(times, texts, strict=True), 1)
    )


def _from_html(page):
    return [each.text_content() for each in lxml.html.fromstring(f"<div>{page}</div>").iter("p")]


def _from_table(rows):
    return [re.sub(r"^'(?=[ \"]*[=+@-])", "", row[1]) for row in list(rows)[1:]]


def _untranslated(write):
    return lambda texts: re.sub(
        "<target></target>|<alt-trans>.*</alt-trans>", "", write([(x, "") for x in texts])
    )


def _blanks(texts):
    return writers.table((each, "") for each in texts)


# By ending: how to write some texts, and how to read their translations.
FORMATS = {
    "pot": (_pot, lambda x: [each.string for each in read_po(io.BytesIO(x.encode())) if each.id]),
    "xlf": (_untranslated(writers.xliff_1), lambda x: _texts(x, "target")),
    "xliff": (_untranslated(writers.xliff_2), lambda x: _texts(x, "target")),
    "json": (lambda x: json.dumps({"n": 1.0, "a": x}, indent=3), lambda x: json.loads(x)["a"]),
    "xml": (_android, lambda x: [re.sub(r"\\(.)", r"\1", each) for each in _texts(x, "string")]),
    "srt": (lambda x: _cues(x, ","), lambda x: re.findall("-->.*\n(.*)", x)),
    "vtt": (lambda x: f"WEBVTT\n\n{_cues(x, '.')}", lambda x: re.findall("-->.*\n(.*)", x)),
    "html": (lambda x: "".join(f"<P class=a>{escape(each)}</P>\n" for each in x), _from_html),
    "md": (
        lambda x: "".join(re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", each) + "\n\n" for each in x),
        lambda x: _from_html(MarkdownIt().render(x)),
    ),
    "docx": (
        lambda x: docx("".join(paragraph(escape(each)) for each in x)),
        lambda x: ["".join(each.itertext()) for each in part_of(x).iter("{*}p")],
    ),
    "csv": (
        lambda x: writers.quoted(_blanks(x)),
        lambda x: _from_table(csv.reader(io.StringIO(x))),
    ),
    "tsv": (
        lambda x: writers.quoted(_blanks(x), "\t", quoting=csv.QUOTE_ALL),
        lambda x: _from_table(csv.reader(io.StringIO(x), delimiter="\t")),
    ),
    "xlsx": (
        lambda x: writers.xlsx(_blanks(x)),
        lambda x: [row[1] for row in openpyxl.load_workbook(io.BytesIO(x)).active.values][1:],
    ),
}
