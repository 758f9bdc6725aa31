"""A real pair's source gets its target to the letter."""

import pytest

import format_2
import shell
import stores
import tiny_models
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.retrieval.editing import add_pairs
from stores import translate
from tiny_models import PAIRS, SOURCES

UNWRITABLE = "Öl ≥ 5\u00a0µl\u202f!"  # by the model, and with numbers that the source lacks
SOURCE = SOURCES[40]


def built(t5, folder, pairs, **options):
    stores.build(t5, [*pairs, *PAIRS[:2]], folder, **{"real": True} | options)
    return folder


@pytest.mark.parametrize("mixing", [None, stores.TRUSTING])
def test_a_line_or_a_sentence_gets_the_stored_target_and_is_counted(t5, tmp_path, mixing):
    store = stores.adapted(t5, built(t5, tmp_path, [(SOURCE, UNWRITABLE)], mixing=mixing))
    whole, part, none = store.render([SOURCE, f"{SOURCE} {SOURCES[9]}", ""], DecodeSettings())
    assert whole.text == UNWRITABLE and not whole.numbers
    assert part.text.startswith(f"{UNWRITABLE} ")
    assert [each.counts["exact_matches"] for each in (whole, part, none)] == [1, 0, 0]


def test_a_back_translated_pair_is_no_exact_match(t5, tmp_path):
    store = built(t5, tmp_path, [(SOURCE, UNWRITABLE)], real=False)
    assert translate(t5, [SOURCE], store) != [UNWRITABLE]


def test_the_rule_among_several(t5, tmp_path):
    first = built(t5, tmp_path / "1", [(SOURCE, each) for each in ("Eins.", "Zwei.", "Zwei.")])
    second = built(t5, tmp_path / "2", [(SOURCE, "Drei.")])
    assert translate(t5, [SOURCE], first, second) == ["Drei."]
    assert translate(t5, [SOURCE], second, first) == ["Zwei."]
    add_pairs(first, t5, [(SOURCE, "Vier.")])
    assert translate(t5, [SOURCE], first, second) == ["Vier."]


@pytest.mark.parametrize("step", [1, -1])
def test_of_equally_common_targets_the_likeliest_wins(t5, model_folder, tmp_path, step):
    pairs, loaded = [(SOURCE, x) for _, x in PAIRS[38:43]], tiny_models.load(model_folder("t5"))

    def likelihood(pair):
        logits, labels = tiny_models.forced_logits("t5", *loaded, [pair])
        return logits.log_softmax(-1).gather(1, labels[:, None]).mean().item()

    store = built(t5, tmp_path, pairs[::step])
    assert translate(t5, [SOURCE], store) == [max(pairs, key=likelihood)[1]]


@pytest.mark.parametrize("name", ["edits.tsv", "edits.en"])
def test_a_file_keeps_its_targets_no_break_spaces(t5, tmp_path, name):
    store, source = built(t5, tmp_path / "store", []), "It costs 5\u00a0pounds."
    (tmp_path / "edits.tsv").write_text(f"en\tde\n{source}\t {UNWRITABLE}\u00a0\n", "utf-8")
    for language, text in (("en", source), ("de", UNWRITABLE)):
        (tmp_path / f"edits.{language}").write_text(text, "utf-8")
    shell.command("datastore", "add", store, "--data", tmp_path / name)
    assert translate(t5, ["It costs 5 pounds."], store) == [UNWRITABLE]
    shell.command("datastore", "remove", store, "--target", " ".join(UNWRITABLE.split()))
    assert stores.pairs_in(store) == PAIRS[:2]


@pytest.mark.parametrize(
    ("origin", "is_real"),
    [
        *[(each, True) for each in ("gone/train", "gone.tmx", "both")],
        *[(each, False) for each in ("unlabelled", "alone", "gone", None)],
    ],
)
def test_pairs_of_format_2_are_real_if_their_origin_shows_it(t5, tmp_path, origin, is_real):
    for name in ("both.en", "both.de", "alone.de", "unlabelled.en", "unlabelled.de"):
        (tmp_path / name).write_text("text")
    store = built(t5, tmp_path / "store", [(SOURCE, UNWRITABLE)])
    format_2.downgrade(store, origin and str(tmp_path / origin))
    assert (translate(t5, [SOURCE], store) == [UNWRITABLE]) == is_real
    assert ("not used as exact matches" in shell.command("datastore", "info", store)) != is_real
