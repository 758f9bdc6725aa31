import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import in_process
import writers
from adaptmt.data.domain import SAMPLE, Domain, in_directions
from adaptmt.data.layout import domain_names
from adaptmt.data.lines import MAX_LINE_CHARACTERS, line_blocks
from adaptmt.data.splitting import MOST_HELD_OUT
from adaptmt.errors import AdaptmtError
from shell import command
from tiny_models import PAIRS
from writers import CLEAN, save

NUMBERED = [(f"Line {n}.", f"Zeile {n}.") for n in range(2000)]


def lines_of(text, size):
    blocks = (text[start : start + size] for start in range(0, len(text), size))
    return [line for block in line_blocks(blocks, "file") for line in block]


def splits_of(path, src="en", tgt="de"):
    domain = Domain(path, src, tgt)
    return [set(domain.train), set(domain.dev), set(domain.test)]


def checked(path, *options):
    printed = command("data", "check", path, "--src=en", "--tgt=de", *options)
    return [" ".join(line.split()) for line in printed.splitlines()]


def domain_of(folder, **files):
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text, encoding="utf-8")
    return Domain(folder, "en", "de")


@given(st.lists(st.text(st.characters(exclude_characters="\n"))), st.integers(1, 9))
def test_only_line_feeds_make_lines(lines, size):
    assert lines_of("".join(f"{line}\n" for line in lines), size) == lines


def test_a_long_file_with_carriage_returns_alone_has_its_lines():
    lines = ["some words"] * MAX_LINE_CHARACTERS
    assert lines_of("\r".join(lines), 4096) == lines
    with pytest.raises(AdaptmtError, match="line 100000: some lines seem to end in carriage"):
        lines_of("\r".join(lines) + "\nmore", 4096)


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
    found = in_directions(domain_of(tmp_path), ["*>en", "fr>en", "en>fr"])
    assert [each.name.split(":")[1] for each in found] == ["fr-en", "pt-BR-en", "en-fr"]
    assert in_directions(domain_of(tmp_path), ["fr>en"])[0].name == tmp_path.name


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
    assert len({line for pair in pairs for line in pair}) == 2 * len(pairs) == 1750


@pytest.mark.parametrize(
    ("keep_out", "kept"),
    [("similar", ["e"]), ("sources", ["It's  OK", "d", "e"]), ("nothing", None)],
)
def test_a_pair_is_held_out_by_either_side_whatever_its_case(tmp_path, keep_out, kept):
    train = [("it 's ok .", "A"), ("It's  OK", "B"), ("d", "ref!"), ("e", "E")]
    save(CLEAN["tsv"](train), tmp_path, "train")
    save(CLEAN["tmx"]([("it 's ok .", "Ref")]), tmp_path, "Test")
    found = Domain(tmp_path, "en", "de", keep_out=keep_out).train.sources.lines
    assert list(found) == [" ".join(x.split()) for x in kept or [x for x, _ in train]]


def test_no_method_learns_from_a_test_sentence_in_dev(tmp_path):
    domain = domain_of(tmp_path, dev_en="a\nb\n", dev_de="A\nB\n", test_en="b\n", test_de="B\n")
    assert list(domain.dev) == [("a", "A")] and domain.unlabelled.lines == ("a",)
    assert len(domain.scored("dev")) == 2


def test_one_file_is_split_the_same_in_any_order_format_and_direction(tmp_path):
    train, dev, test = expected = splits_of(save(CLEAN["tmx"](NUMBERED), tmp_path))
    assert train | dev | test == set(NUMBERED) and sum(map(len, expected)) == len(NUMBERED)
    assert (len(dev), len(test)) == (103, 100)  # a change here would move users' test sets

    shuffled = random.Random(0).sample(NUMBERED, len(NUMBERED))
    assert splits_of(save(CLEAN["aligned"](shuffled), tmp_path, "other")) == expected
    save(CLEAN["csv"](shuffled[:500]), tmp_path / "folder", "a")
    save(CLEAN["po"](shuffled[500:]), tmp_path / "folder", "b")
    assert splits_of(tmp_path / "folder") == expected
    turned = splits_of(tmp_path / "corpus.tmx", "de", "en")
    assert [{pair[::-1] for pair in each} for each in turned] == expected


def test_a_file_that_grows_moves_no_training_pair_into_dev_or_test(tmp_path):
    more = [(f"Line {n}.", f"Zeile {n}.") for n in range(50_000)]
    before, after = (splits_of(save(CLEAN["tsv"](x), tmp_path)) for x in (NUMBERED, more))
    assert before[0] <= after[0] and len(after[1]) == len(after[2]) == MOST_HELD_OUT


def test_repeats_in_one_file_are_scored_once_and_never_learnt(tmp_path):
    domain = Domain(save(CLEAN["tsv"](NUMBERED[:5] * 3), tmp_path), "en", "de")
    assert (len(domain.train), len(domain.dev), len(domain.test)) == (9, 1, 1)
    assert domain.dropped["train"] == {"also in dev or test": 4}


def test_columns_without_languages_cannot_serve_two_directions(tmp_path):
    path = save({"tsv": writers.tsv(NUMBERED)}, tmp_path)
    with pytest.raises(AdaptmtError, match="does not say which side is de and which is en"):
        len(in_directions(Domain(path, "en", "de"), ["en>de", "de>en"])[1].train)


def test_data_may_be_one_file(model_folder, tmp_path):
    path = save(CLEAN["tmx"](PAIRS), tmp_path, "my.memory")
    plan = in_process.plan(f"model={model_folder('t5')}", f"data={path}", "domains=null")
    assert [(x.name, len(x.train) + len(x.dev) + len(x.test)) for x in plan.domains.everything] == [
        ("my.memory", len(PAIRS))
    ]


def test_two_files_for_one_split_are_refused(tmp_path):
    save(CLEAN["tmx"](PAIRS) | CLEAN["csv"](PAIRS), tmp_path, "train")
    with pytest.raises(AdaptmtError, match=r"has both train\.csv and train\.tmx"):
        len(Domain(tmp_path, "en", "de").train)


def test_a_job_takes_users_files_and_counts_what_it_drops(model_folder, tmp_path):
    data, long = tmp_path / "data", ("Salt. " * 600, "Salz.")
    tested = [("Add {n} µg of salt.", "Gib {n} µg Salz dazu."), PAIRS[0]]
    save(CLEAN["xlsx"](PAIRS[:40]), data, "kitchen")
    save(
        {"csv": writers.quoted([*PAIRS[40:], long, ("Alone", "")]).encode("cp1252")},
        data / "shop",
        "train",
    )
    save(CLEAN["tmx"](tested), data / "shop", "test")
    (data / "README.md").write_text("Notes")
    keys = [f"model={model_folder('t5')}", f"data={data}", f"output={tmp_path / 'out'}"]
    done = in_process.run(*keys, "domains=null", "methods=[finetune]", "encoding={shop: cp1252}")

    rows = map(json.loads, (done.output / "dropped.jsonl").read_text().splitlines())
    assert {(row["domain"], row["reason"], row["count"]) for row in rows} == {
        ("kitchen", "also in dev or test", 1),  # that of the other domain
        ("shop", "with an empty side", 1),
        (None, "too long for the model", 1),
    }
    row = next(each for each in done.rows if each["domain"] == "shop")
    assert (row["spans"], row["spans_kept"]) == (2, 2)
    first = (done.output / row["hypotheses"]).read_text().splitlines()[0]
    assert "{n}" in first and "µg" in first


def test_check_reports_each_kind_of_fault_with_its_lines(model_folder, tmp_path):
    faults = [PAIRS[0], PAIRS[1][::-1], ("Alone", ""), ("Salt. " * 600, "Salz."), ("OK", "OK")]
    save(CLEAN["aligned"]([*PAIRS[:20], *faults]), tmp_path, "train")
    save(CLEAN["tmx"]([PAIRS[5], PAIRS[30]]), tmp_path, "test")
    save({"de": "Eins\nZwei\n"}, tmp_path, "unlabelled")
    save({"txt": ""}, tmp_path, "notes")
    expected = {
        "pairs or lines 24 2 2",
        "train, duplicate: train.en:21",
        "train, likely swapped: train.en:22",
        "train, with an empty side: train.en:23",
        "train, overlong: train.en:24",
        "train, with very unequal lengths: train.en:24",
        "train, the same on both sides: train.en:25",
        "Overlap: 1 of train also in test, left out by jobs",
        "Not read: notes.txt",
    }
    assert expected <= set(checked(tmp_path))
    assert expected <= set(checked(tmp_path, f"--model={model_folder('t5')}"))


def test_check_sees_a_whole_file_the_wrong_way_round_and_splits_as_a_job_does(tmp_path):
    path = save({"tsv": writers.tsv(pair[::-1] for pair in PAIRS)}, tmp_path)
    lines, sizes = checked(path), map(len, splits_of(path))
    assert any("most sides look swapped" in line for line in lines)
    assert "A job splits it into {} train, {} dev, {} test".format(*sizes) in lines
