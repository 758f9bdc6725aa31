import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptmt.corpus.domain import SAMPLE, Domain, domain_names, in_directions
from adaptmt.corpus.lines import MAX_LINE_BYTES, stream_lines
from adaptmt.errors import AdaptmtError

CLEAN = "Grüße\n\nzwei Wörter\n"


def lines_of(raw):
    return list(stream_lines(io.BytesIO(raw), "file.de"))


def domain_of(folder, **files):
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text, encoding="utf-8")
    return Domain(folder, "en", "de")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        CLEAN.replace("\n", " \t\n"),
        unicodedata.normalize("NFD", CLEAN),
        *(CLEAN.replace(" ", separator) for separator in "\r\u2028\x85\x0c"),
    ],
)
def test_files_as_people_save_them_read_as_clean_ones(saved):
    assert lines_of(saved.encode()) == ["Grüße", "", "zwei Wörter"]


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (b"fine\n" + "Grüße\n".encode("cp1252"), r"file\.de, line 2: not UTF-8 \(byte 0xfc\)"),
        (CLEAN.encode("utf-16"), "line 1: not UTF-8"),
        ("plain\n".encode("utf-16-le"), "line 1: holds a NUL"),
        (b"one\rtwo\rthree\r", "carriage returns alone"),
        (b"short\n" + b"x" * (MAX_LINE_BYTES + 1), "line 2: longer than the limit"),
    ],
    ids=["cp1252", "utf-16", "unmarked utf-16", "old mac", "huge"],
)
def test_unreadable_files_name_the_line_and_the_cause(raw, message):
    with pytest.raises(AdaptmtError, match=message):
        lines_of(raw)


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n\0"))))
def test_only_line_feeds_make_lines(lines):
    assert len(lines_of("".join(f"{line}\n" for line in lines).encode())) == len(lines)


def test_unequal_line_counts_name_both_files(tmp_path):
    with pytest.raises(AdaptmtError, match=r"test\.en has 2 lines but .*test\.de has 1"):
        len(domain_of(tmp_path, test_en="a\nb\n", test_de="A\n").test)


def test_blank_lines_at_the_end_are_no_mismatch(tmp_path):
    assert list(domain_of(tmp_path, test_en="a\n\n\n", test_de="A").test) == [("a", "A")]


def test_training_leaves_out_empty_and_held_out_pairs_and_says_so(tmp_path, caplog):
    domain = domain_of(tmp_path, train_en="a\nb\nc\nd\n", train_de="A\n\nC\nD\n", test_en="c\n")
    assert list(domain.train) == [("a", "A"), ("d", "D")]
    assert "left out 2 of 4 training pairs: 1 with an empty side, 1 also in dev" in caplog.text


def test_an_unknown_domain_lists_the_known_ones():
    with pytest.raises(AdaptmtError, match="It has: football, recipes, tenancy"):
        domain_names(SAMPLE, ["recipe"], "en")


def test_a_star_stands_for_every_other_language_in_the_folder(tmp_path):
    for name in ("dev.en", "dev.fr", "test.pt-BR", "dev.en.bak", "dev.fr~", "notes.txt"):
        (tmp_path / name).touch()
    found = in_directions(tmp_path, ["*>en", "fr>en", "en>fr"])
    assert [each.name.split(":")[1] for each in found] == ["fr-en", "pt-BR-en", "en-fr"]
    assert in_directions(tmp_path, ["fr>en"])[0].name == tmp_path.name


def test_the_pool_is_the_largest_source_text_and_holds_no_scored_sentence(tmp_path):
    def pool(name, text):
        (tmp_path / name).write_text(text)
        return Domain(tmp_path, "en", "de").pool.lines

    assert pool("dev.en", "a\n") == ("a",)
    assert pool("train.en", "a\nb\n\nc\n") == ("b", "c")
    assert pool("test.en", "c\n") == ("b",)
    assert pool("unlabelled.en", "c\nd\n") == ("d",)


def test_no_sentence_of_the_sample_comes_twice():
    domains = [Domain(SAMPLE / name, "en", "de") for name in domain_names(SAMPLE, [], "en")]
    pairs = [
        pair for each in domains for split in (each.train, each.dev, each.test) for pair in split
    ]
    assert len({line for pair in pairs for line in pair}) == 2 * len(pairs) == 600
