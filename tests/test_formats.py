import json
import os
import re
import tracemalloc
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import adaptmt
import writers
from adaptmt import AdaptmtError
from adaptmt.cli.main import app
from adaptmt.data.lines import MAX_LINE_CHARACTERS
from adaptmt.data.user_file import MAX_FILE_BYTES, MAX_UNSTREAMED_BYTES
from small_sample import SAMPLE
from writers import quoted, save, table, tmx, tsv, xliff_1, xliff_2, xml

AWKWARD = [
    ("NA", "null"),
    ("007", "1.50"),
    ('"Stop, she said', '"Halt; sagte sie'),
    ('a 5" nail"', 'ein "Nagel"'),
    ('"Go."', '"Los."'),
    ("=SUM(A1) & <b>", "µ ≥ 3 | 👍 C:\\neu"),
    ("Source", "Quelle"),
    ("007", "1.50"),
]
SAMPLED = [
    x for name in ("recipes", "football") for x in adaptmt.read_pairs(SAMPLE / name, "en", "de")
]
PAIRS = [*SAMPLED[:3], *AWKWARD, *SAMPLED[3:]][:200]
VARIANTS = writers.variants(PAIRS)
ONE = [("Yes, please.", "Grüße.")]


def read(files, folder, src="en", tgt="de", **options):
    return list(adaptmt.read_pairs(save(files, folder), src, tgt, **options))


@pytest.mark.parametrize("name", VARIANTS)
def test_every_format_and_variant_gives_the_same_dump(name, tmp_path):
    path = save(VARIANTS[name], tmp_path)
    done = CliRunner().invoke(app, ["data", "check", str(path), "--src=en", "--tgt=de", "--dump"])
    assert done.exception is None
    rows = [json.loads(line) for line in done.stdout_bytes.splitlines()]
    assert len(rows) == 200 and rows == [{"src": src, "tgt": tgt} for src, tgt in PAIRS]


def cleaned(text):
    return " ".join(unicodedata.normalize("NFC", text).split())


CHARACTERS = st.characters(exclude_categories=["Cc", "Cs", "Cn"], exclude_characters="\ufeff")
SEGMENTS = st.text(CHARACTERS | st.sampled_from("\"',;|\\<&> \u2028\x85"), min_size=1).filter(
    cleaned
)


@pytest.mark.parametrize("name", writers.CLEAN)
@settings(max_examples=25)
@given(pairs=st.lists(st.tuples(SEGMENTS, SEGMENTS), min_size=1, max_size=6))
def test_each_reader_round_trips(name, pairs, tmp_path_factory):
    pairs = [('a " b', "c"), *pairs]  # so that no TSV could be a spreadsheet's
    found = read(writers.CLEAN[name](pairs), tmp_path_factory.mktemp("file"))
    assert found == [(cleaned(src), cleaned(tgt)) for src, tgt in pairs]


@pytest.mark.parametrize("name", writers.TEXT_FORMATS)
def test_an_unmarked_encoding_is_refused_until_it_is_named(name, tmp_path):
    files = {k: x.encode("cp1252") for k, x in writers.CLEAN[name]([("a", "b"), *ONE]).items()}
    line = list(files.values())[-1].partition(b"\xfc")[0].count(b"\n") + 1
    with pytest.raises(AdaptmtError, match=rf"line {line}: not UTF-8 \(byte 0xfc\).*--encoding"):
        read(files, tmp_path)
    assert read(files, tmp_path, encoding="cp1252")[1:] == ONE


LONG = "x" * (MAX_LINE_CHARACTERS + 1)
REFUSED = [
    ({"en": "a\nb\n", "de": "A\n"}, r"corpus\.en has 2 lines but .*corpus\.de has 1"),
    ({"en": "a\rb\rc\n", "de": "A\rB\rC\n"}, "line 1: some lines seem to end in carriage returns"),
    ({"en": "a\n".encode("utf-16-le"), "de": "A\n"}, "line 1: holds a NUL byte.*--encoding"),
    ({"en": f"a\n{LONG}", "de": "A\nB"}, r"corpus\.en, line 2: longer than the limit"),
    ({"txt": "en\tde\na\tb\n".encode("utf-16")}, r"Rename it to end in \.tsv"),
    ({"docx": "a"}, "its ending tells no format.*tmx"),
    ({"tsv": "en\tde\na\tb\nc\td\te\n"}, "line 3: has 3 cells, and the table has 2.*a tab"),
    ({"tsv": "en\tfr\na\tb\n"}, "line 1: has no pairs of en and de. It has: en, fr"),
    ({"tsv": "1\ta\tb\n"}, "Head two columns en and de"),
    ({"tsv": "Deutsch\tWortlaut\na\tb\n"}, "It has: Deutsch, Wortlaut"),
    ({"tsv": "a, b\nc, d\n"}, "Head two columns"),
    ({"tsv": ""}, "holds no text"),
    ({"csv": 'en,de\na,b\n"c,d\ne,f\n'}, "line 3: a quoted cell does not close"),
    ({"csv": "en,de\nYes, please.,Ja.\n"}, "line 2: has 3 cells.*a comma"),
    ({"csv": "a,b;c\nd;e,f\n"}, "divided by comma or semicolon"),
    ({"csv": "en,de,DE\na,b,c\n"}, "both 'de' and 'DE' could be de"),
    ({"xlsx": "en,de"}, "not a workbook"),
    ({"parquet": "en,de"}, "not Parquet"),
    ({"parquet": writers.parquet([{"en": "a", "de": 7}])}, "row 1: de is not text"),
    ({"jsonl": '{"en": "a", "de": "b"}\n{"en": "a"\n'}, "line 2: not one JSON object a line"),
    ({"jsonl": '["a", "b"]\n'}, "line 1: not an object"),
    ({"jsonl": '{"en": "a", "de": "\\ud800"}\n'}, "line 1: de holds a NUL or half a character"),
    ({"jsonl": '{"en": "a", "fr": "b"}\n'}, "It has: en, fr"),
    ({"tmx": tmx(ONE * 2)[:-30]}, "line 4: not valid XML"),
    ({"tmx": tmx(ONE, ("en", "fr-FR"))}, "It has: en, fr-FR"),
    (
        {"tmx": tmx([("a", "b", "c")], ("en", "de-DE", "de-CH"))},
        "line 3: de could be de-CH or de-DE",
    ),
    ({"tmx": tmx([("a", "x\n" * MAX_LINE_CHARACTERS)])}, "line 3: longer than the limit"),
    ({"tmx": xliff_1(ONE)}, "not TMX"),
    ({"xlf": xliff_2(ONE, ("en", "fr"))}, "It has: en, fr"),
    ({"po": writers.po(ONE, "fr")}, "It has: fr"),
    ({"po": 'msgid "a"\nmsgstr "b"\nnonsense\n'}, "line 3: not valid PO"),
]


@pytest.mark.parametrize(("files", "message"), REFUSED, ids=[each for _, each in REFUSED])
def test_a_bad_file_is_refused_with_its_place_and_cause(files, message, tmp_path):
    with pytest.raises(AdaptmtError, match=message) as caught:
        read(files, tmp_path)
    assert str(tmp_path / "corpus") in str(caught.value)


@pytest.mark.parametrize("name", writers.CLEAN)
@pytest.mark.parametrize("ending", ["gz", "zst"])
@pytest.mark.parametrize("damage", [slice(-9), slice(1, None)], ids=["cut short", "no header"])
def test_a_damaged_compressed_file_is_refused_by_name(name, ending, damage, tmp_path):
    files = {k: x[damage] for k, x in writers.compressed(VARIANTS[name], ending).items()}
    with pytest.raises(AdaptmtError, match=rf"corpus\.\w+\.{ending}: .*be read"):
        read(files, tmp_path)


@pytest.mark.parametrize(
    ("ending", "limit"),
    [("tmx", MAX_FILE_BYTES), ("po", MAX_UNSTREAMED_BYTES), ("xlsx", MAX_UNSTREAMED_BYTES)],
)
def test_a_file_past_its_limit_is_not_read(ending, limit, tmp_path):
    os.truncate(path := save({ending: ""}, tmp_path), limit + 1)
    with pytest.raises(AdaptmtError, match=f"larger than the limit of {limit >> 20:,} MiB"):
        list(adaptmt.read_pairs(path, "en", "de"))


@pytest.mark.parametrize(
    "doctype", ["<!ENTITY e SYSTEM '{0}'>", "<!ENTITY % p SYSTEM '{0}.dtd'>%p;"]
)
def test_xml_loads_no_outside_entity(doctype, tmp_path):
    secret = save({"txt": "secret", "txt.dtd": "<!ENTITY e 'secret'>"}, tmp_path, "outside")
    doctype = f"<!DOCTYPE tmx SYSTEM '{secret.as_uri()}.dtd' [{doctype.format(secret.as_uri())}]>"
    with pytest.raises(AdaptmtError, match="not valid XML") as caught:
        read({"tmx": tmx([("a", "&e;")], mark=str, doctype=doctype)}, tmp_path)
    assert "secret" not in str(caught.value)


def test_entities_that_multiply_are_refused(tmp_path):
    levels = "".join(f"<!ENTITY e{n} '{f'&e{n - 1};' * 10}'>" for n in range(1, 10))
    doctype = f"<!DOCTYPE tmx [<!ENTITY e0 'ha'>{levels}]>"
    with pytest.raises(AdaptmtError, match="not valid XML"):
        read({"tmx": tmx([("a", "&e9;")], mark=str, doctype=doctype)}, tmp_path)


def test_a_region_tells_two_forms_of_a_language_apart(tmp_path):
    files = {"tmx": tmx([("a", "ß", "ss", "繁", "简")], ("en", "de-DE", "de-CH", "zh-TW", "zh-CN"))}
    assert read(files, tmp_path, "en-US", "de_ch") == [("a", "ss")]
    assert read(files, tmp_path, "de-DE", "zh-Hans") == [("ß", "简")]
    with pytest.raises(AdaptmtError, match="has no pairs of en and de-AT"):
        read(files, tmp_path, "en", "de-AT")


def test_a_line_break_tag_keeps_words_apart(tmp_path):
    pairs = [("one<ph>&lt;br/&gt;</ph>two", 'ein<ph type="x-font">f</ph>s')]
    assert read({"tmx": tmx(pairs, mark=str)}, tmp_path) == [("one two", "eins")]


def test_xliff_is_read_by_segment_without_unfinished_units(tmp_path, caplog):
    def marked(*texts):
        return " ".join(f'<mrk mtype="seg" mid="{n}">{x}</mrk>' for n, x in enumerate(texts))

    body = f"""<xliff version="1.2"><file source-language="en" target-language="de"><body>
    <trans-unit><source>A. B.</source><seg-source>{marked("A.", "B.")}</seg-source>
      <target>{marked("C.", "D.")}</target></trans-unit>
    <trans-unit><source>New</source><target state="needs-translation">New</target></trans-unit>
    <trans-unit><source>Alone</source></trans-unit>
    <group translate="no"><trans-unit><source>ID</source><target>ID</target></trans-unit></group>
    </body></file><file source-language="en" target-language="fr"><body>
    <trans-unit><source>No</source><target>Non</target></trans-unit></body></file></xliff>"""
    assert read({"xlf": xml(body)}, tmp_path) == [("A.", "C."), ("B.", "D.")]
    assert re.search(
        "4 of 6 pairs: 1 .*unfinished, 1 .*empty side, 1 .*translated, 1 in", caplog.text
    )


def test_po_gives_plurals_and_no_fuzzy_or_obsolete_entry(tmp_path, caplog):
    text = r"""msgid "%d file"
    msgid_plural "%d files"
    msgstr[0] "%d Datei"
    msgstr[1] "%d Dateien"

    #, fuzzy
    msgid "Open"
    msgstr "Schließen"

    msgid "Two\n"
    "lines"
    msgstr ""

    #~ msgid "Old"
    #~ msgstr "Alt"
    """
    assert read({"po": text}, tmp_path) == [("%d file", "%d Datei"), ("%d files", "%d Dateien")]
    assert "1 marked as unfinished, 1 with an empty side" in caplog.text


def test_cells_that_a_spreadsheet_took_for_numbers_read_as_typed(tmp_path):
    files = {"xlsx": writers.xlsx(table([(7, 2.5), (True, 0.1 + 0.2)]))}
    assert read(files, tmp_path) == [("7", "2.5"), ("TRUE", "0.3")]
    assert read({"jsonl": '{"en": 1.50, "de": 7}'}, tmp_path / "json") == [("1.50", "7")]


def test_quote_marks_in_tsv_stay_unless_a_spreadsheet_wrote_them(tmp_path):
    opened = [('"One', "Eins"), ("two", "zwei"), ('three"', "drei"), ('"Four."', '"Vier."')]
    assert read({"tsv": tsv(opened)}, tmp_path) == opened
    commas = [(f"Yes, {n}", f"Ja {n}") for n in range(9)]
    assert read({"tsv": tsv((f'"{x}"', y) for x, y in commas)}, tmp_path) == commas


def test_a_first_row_that_only_looks_like_a_header_is_a_pair(tmp_path):
    pairs = [("in English", "auf Deutsch"), ("Yes", "Ja"), ("No", "Nein")]
    assert read({"csv": quoted(pairs)}, tmp_path) == pairs


def test_monolingual_text_is_dumped_on_its_side(tmp_path):
    assert read({"de": "Eins\n\nZwei\n"}, tmp_path) == [("", "Eins"), ("", "Zwei")]
    assert read({"txt": "One\n"}, tmp_path) == [("One", "")]


@pytest.mark.parametrize("name", ["aligned", "tsv", "csv", "jsonl", "tmx", "xliff 1.2"])
def test_a_stream_holds_no_more_for_a_longer_file(name, tmp_path):
    def peak(times):
        path = save(writers.CLEAN[name](PAIRS * times), tmp_path)
        tracemalloc.start()
        assert sum(1 for _ in adaptmt.read_pairs(path, "en", "de")) == 200 * times
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(10) + 200_000 > peak(30)
