"""What holds for every format of document."""

import csv
import io
import re
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import adaptmt
import writers
from adaptmt import AdaptmtError
from documents import FORMATS, docx, paragraph, translated
from shell import command
from small_sample import SAMPLE

BILINGUAL = "pot", "xlf", "xliff", "csv", "tsv", "xlsx"
WORDS = st.text("abcz\u00e4\u4f60\U0001f44d19'\"\\<>&*_[]`|,;=+#@?!.()", min_size=1, max_size=6)
TEXTS = st.lists(
    st.lists(WORDS, min_size=1, max_size=4).map(lambda x: " ".join(x) + "z."),
    min_size=1,
    max_size=4,
)
TEXT_FORMATS = [each for each in FORMATS if each not in ("docx", "xlsx")]


def shouted(text):
    return text.replace("z", "Z\u00df")


@pytest.mark.parametrize("ending", FORMATS)
@settings(max_examples=20)
@given(texts=TEXTS)
def test_a_translator_that_returns_its_input_changes_only_targets(ending, texts, tmp_path_factory):
    write, read = FORMATS[ending]
    found = translated(tmp_path_factory.mktemp("in"), ending, original := write(texts), str)
    if ending not in BILINGUAL:
        assert found == original
    elif ending.startswith("xl") and ending != "xlsx":
        assert re.sub(r'<target.*?</target>| (subS|s)tate="[^"]*"', "", found) == original
    elif ending == "pot":
        without = (re.sub(r'(?m)^#, fuzzy\n|^msgstr .*(\n".*)*', "", x) for x in (found, original))
        assert len(set(without)) == 1
    assert read(found) == texts


@pytest.mark.parametrize("ending", FORMATS)
@settings(max_examples=30)
@given(texts=TEXTS)
def test_another_program_reads_what_was_translated(ending, texts, tmp_path_factory):
    if ending in ("srt", "vtt"):  # their text is markup
        texts = [re.sub("[<>&]", "a", each) for each in texts]
    write, read = FORMATS[ending]
    found = translated(tmp_path_factory.mktemp("in"), ending, write(texts), shouted)
    assert read(found) == [shouted(each) for each in texts]


@pytest.mark.parametrize("ending", TEXT_FORMATS)
@pytest.mark.parametrize("how", ["utf-8 with a mark", "utf-16 big-endian", "crlf", "cr"])
def test_a_file_keeps_its_encoding_and_line_ends(ending, how, tmp_path):
    original, saved = FORMATS[ending][0](["A zebra.", "Fizz."]), writers.SAVINGS[how]
    if "\n" in original:
        expected = saved(translated(tmp_path, ending, original, shouted))
        assert translated(tmp_path, ending, saved(original), shouted) == expected


@pytest.mark.parametrize("ending", FORMATS)
def test_a_repeat_is_translated_once(ending, tmp_path):
    translated(
        tmp_path, ending, FORMATS[ending][0](["One.", "Two.", "One."]), str, seen=(seen := [])
    )
    assert seen == ["One.", "Two."]


@pytest.mark.parametrize("ending", BILINGUAL)
def test_what_is_translated_is_left_alone(ending, tmp_path):
    once = translated(tmp_path, ending, FORMATS[ending][0](["A zebra."]), shouted)
    assert translated(tmp_path, ending, once, str.upper) == once


def zipped(parts):
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts:
            archive.writestr(name, content)
    return saved.getvalue()


MALFORMED = [
    ("po", 'msgid "a"\nmsgstr "b\n', "line 2: not valid PO: a string does not end"),
    ("po", 'msgid "a"\n\nmsgid "b"\nmsgstr ""', "line 3: not valid PO: msgid is out of place"),
    ("po", writers.po([("a", "b")], "fr"), "is for any language to fr, not en to de"),
    ("xlf", writers.xliff_1([("a", "")], ("de", "en")), "is for de to en, not en to de"),
    ("xlf", "<xliff>\n<file></xliff>", "line 2: not valid XML"),
    ("xlf", "<xliff>" + "<group>" * 300, "line 1: not valid XML: Excessive depth.* 256"),
    ("xml", "<resources>\n<string>a & b</string></resources>", "line 2: not valid XML"),
    ("json", '{"a": "b",\n"c": }', "line 2: not valid JSON"),
    ("json", "[" * 10**5, "line 1: nested deeper than the limit of 256"),
    ("json", '["\\ud800"]', "line 1: holds a NUL or half a character"),
    ("srt", "1\n00:01 --> soon\nHello\n", "line 2: not two times"),
    ("srt", "1\nHello\n", "line 1: a cue has no times"),
    ("html", "<div>" * 600, "line 1: nested deeper than the limit of 512"),
    ("md", b"a\n\xfc", "line 2: not UTF-8"),
    ("csv", "one\ntwo\n", "Head two columns en and de"),
    ("csv", "en,de\na,,c\n", "line 2: has 3 cells"),
    ("docx", b"PK", "not a Word document that can be read"),
    ("docx", writers.xlsx([("a",)]), "not a Word document, but a workbook"),
    ("docx", docx("<w:p>"), "word/document.xml, line 2: not valid XML"),
    ("docx", zipped((str(n), "") for n in range(10_001)), "more than the limit of 10,000 parts"),
]


@pytest.mark.parametrize(("ending", "content", "message"), MALFORMED, ids=[x[2] for x in MALFORMED])
def test_a_malformed_file_is_refused_before_any_translating(ending, content, message, tmp_path):
    with pytest.raises(AdaptmtError, match=rf"in\.{ending}.*{message}"):
        translated(tmp_path, ending, content, seen=(seen := []))
    assert not seen and [each.name for each in tmp_path.iterdir()] == [f"in.{ending}"]


def test_an_archive_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("adaptmt.data.formats.archive.MAX_UNSTREAMED_BYTES", 2**20)
    with pytest.raises(AdaptmtError, match="unpacked: larger than the limit of 1 MiB"):
        translated(tmp_path, "docx", zipped([("a", bytes(2**21))]))


@pytest.mark.parametrize("ending", ["csv", "tsv", "xlsx"])
def test_a_review_lists_what_needs_a_person_as_text(ending, tmp_path):
    page, review = "<p>Fine</p>\n<p>=Open <b>it</b></p>", tmp_path / f"review.{ending}"
    found = translated(
        tmp_path, "html", page, lambda x: x.replace("</g1>", "").replace("F", "W"), review=review
    )
    assert found == page.replace("F", "W")
    if ending == "xlsx":
        header, row = (sheet := openpyxl.load_workbook(review).active).values
        assert sheet["B2"].data_type == "s"
    else:
        text = io.StringIO(review.read_text("utf-8-sig"))
        header, row = csv.reader(text, delimiter="," if ending == "csv" else "\t")
    assert list(header) == ["place", "source", "translation", "reason", "match"]
    assert list(row[:2]) == ["line 2", "'" * (ending != "xlsx") + "=Open <g1>it</g1>"]
    assert "would break the file's codes" in row[3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "in.docx"], "is the input too"),
        (["-o", "out.html"], "No format is converted"),
        (["-o", "out.docx", "--review", "notes.txt"], "a review ends in .csv"),
        (["-o", "out.docx", "--explain"], "use --review"),
    ],
)
def test_a_wrong_option_is_refused(options, message, model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writers.save({"docx": docx(paragraph("Salt."))}, tmp_path, "in")
    model = ["--model", model_folder("t5"), "--src", "en", "--tgt", "de"]
    with pytest.raises(AdaptmtError, match=message):
        command("translate", *model, "-i", "in.docx", *options)


@pytest.mark.usefixtures("without_ray")
def test_a_corrected_file_goes_back_into_the_datastore(model_folder, tmp_path):
    model, store = ["--model", model_folder("t5"), "--src", "en", "--tgt", "de"], tmp_path / "store"
    command("datastore", "build", *model, "--data", SAMPLE / "recipes", "--out", store)
    sources = [
        'Stir the <x id="1"/> into the <g id="2">warm</g> milk.',
        "Stir the {1} into the cold milk.",
    ]
    first, both = (
        writers.save(
            {"xlf": writers.xliff_1([(x, "") for x in some], mark=str)}, tmp_path, str(len(some))
        )
        for some in (sources[:1], sources)
    )
    command(
        "translate",
        *model,
        "--datastore",
        store,
        "--max-length-ratio=1.5",
        "-i",
        first,
        "-o",
        draft := tmp_path / "draft.xlf",
    )
    with pytest.raises(AdaptmtError, match="no training pairs"):
        command("datastore", "add", store, "--data", draft)
    corrected = '<target state="translated">Die <x id="1"/> in die warme Milch geben.</target>'
    draft.write_text(re.sub("<target state.*?</target>", corrected, draft.read_text()))
    command("datastore", "add", store, "--data", draft)
    translator = adaptmt.load(model_folder("t5"), "en", "de", [store], max_length_ratio=1.5)
    rows = translator.translate_file(both, tmp_path / "again.xlf", review=tmp_path / "review.csv")
    (again, _) = adaptmt.read_pairs(tmp_path / "again.xlf", "en", "de", drafts=True)
    assert again == ("Stir the {1} into the warm milk.", "Die {1} in die warme Milch geben.")
    assert [(each.place, each.match) for each in rows] == [("line 4, unit 1", 90)]
