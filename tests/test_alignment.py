"""Word alignment, and the checks and further tries that rest on it."""

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

import tiny_models
from adaptmt.decoding.scoring import Queries
from adaptmt.decoding.translator import Translator
from adaptmt.translation.alignment import Aligner, overlapping
from adaptmt.translation.copying import copied_part, without_copying
from adaptmt.translation.segmenting import clauses_of
from tiny_models import PAIRS, SOURCES
from word_for_word import WordForWord, translated


def test_cross_attention_is_that_of_transformers(family, load_model, model_folder):
    translator, pairs = Translator(load_model(family), "fp32"), PAIRS[:3]
    theirs = AutoModelForSeq2SeqLM.from_pretrained(
        model_folder(family), attn_implementation="eager"
    )
    tokenizer = tiny_models.load(model_folder(family))[1]
    heads = translator.network.decoder.attention_layers(1)[0].heads
    found = translator.source_attention(translator.tokenizer.examples(pairs), [heads + 1, 0])
    for pair, ours in zip(pairs, found, strict=True):
        _, outputs = tiny_models.forced(
            family, theirs.eval(), tokenizer, [pair], output_attentions=True
        )
        first, second = (
            each.reshape(heads, *each.shape[-2:]) for each in outputs.cross_attentions[:2]
        )
        expected = torch.stack([second[1], first[0]])[:, len(translator.tokenizer.start) :]
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)


def test_tokens_are_found_in_their_text(family, load_model):
    tokenizer = load_model(family).tokenizer
    for is_target, encode in enumerate((tokenizer.encode_sources, tokenizer.encode_targets)):
        text = f"{PAIRS[0][is_target]} 你好 {PAIRS[1][is_target]}"
        tokens = encode([text])[0][0 if is_target else len(tokenizer.source_prefix) : -1]
        offsets = tokenizer.offsets(text, tokens, is_target)
        assert len(offsets) == len(tokens) and offsets == sorted(offsets)
        pieces = [text[a:b].strip() for a, b in dict.fromkeys(offsets)]
        assert "".join(pieces) == text.replace(" ", "") and max(map(len, pieces)) < 15


def test_the_head_that_aligns_is_chosen_over_one_that_counts_positions(t5):
    aligner, tokenizer = Aligner(t5), t5.tokenizer
    links = {tuple(tokenizer.encode_sources([x])[0]): (x, y, z) for (x, y), z in aligner._lists()}

    class Planted:
        network = t5.network

        @staticmethod
        def source_attention(examples, heads):
            for each in examples:
                source, target, places = links[tuple(each.source)]
                signals = len(tokenizer.source_prefix)
                ours = torch.tensor(tokenizer.offsets(source, each.source[signals:-1], False))
                theirs = torch.tensor(tokenizer.offsets(target, each.target[:-1], True))
                weights = torch.full((len(heads), len(theirs), len(each.source)), 1e-3)
                weights[0, :, signals:-1] += torch.eye(len(theirs), len(ours))
                for x, y in places:
                    weights[3, :, signals:-1] += overlapping(theirs, y)[:, None] & overlapping(
                        ours, x
                    )
                yield weights

    aligner._translator = Planted
    assert aligner.heads[0] == 3


def test_a_long_sentence_that_the_model_would_break_off_comes_out_whole():
    line = ", ".join(f"Gift{x} lifts{x} box{x}" for x in "abcdefghijklmnopqrstuvwxyz") + "."
    found = WordForWord(lambda text: translated(text)[:90]).render(line)
    assert (found.text, found.flags(1)) == (translated(line), [])


def test_an_output_of_the_length_at_which_a_model_always_stops_is_made_again():
    line = "Open the red door in the wall, paint files and close doors in part it"
    model = WordForWord(lambda text: translated(text)[:70])
    model.tokenizer.breaks_off_at = 71
    assert model.render(line).text == translated(line) != translated(line)[:70]


def test_a_skipped_clause_is_brought_back_by_a_search_for_longer_outputs():
    def skipping(text):
        return translated(text if model.settings.length_penalty > 1 else text.partition(",")[0])

    model, line = WordForWord(skipping), "Open the door, paint red files and close doors"
    assert model.render(line).text == translated(line) and model.seen == [line, line]


def test_a_clause_is_translated_apart_if_need_be_and_takes_no_capital_or_stop():
    def first_clause(text):
        return translated(text.partition(", ")[0].strip(",").capitalize()) + "." * (text[-1] == ",")

    model = WordForWord(first_clause)
    model.pipeline._case.continuing = lambda clause: clause[0].lower() + clause[1:]
    line = "Open the red door in the wall, paint files and close doors in part it"
    assert model.render(line).text == translated(line)


def test_what_stays_lost_is_flagged_with_its_words():
    found = WordForWord(lambda _: "Öffne die Tür.").render(
        "Open the door in painted wooden frames."
    )
    assert found.flags(7) == [(7, "omission", 'it leaves out "in painted wooden frames"')]
    assert found.counts["incomplete_lines"] == 1 and not found.segments[0].is_sound


def test_a_loop_that_ends_is_flagged_unless_the_source_repeats_itself_too():
    model = WordForWord(lambda _: "Tür, Tür, Tür, Tür, Tür.")
    assert [each.kind for each in model.render("The door.").flags(1)] == ["unended"]
    assert not model.render("door, door, door, door, door.").flags(1)


@pytest.mark.parametrize(
    ("source", "output", "is_copied"),
    [
        ("Drag the field onto the page.", "Drag the field onto the page.", True),
        ("Then drag the field to the top row.", "Dann drag the field to the top row.", True),
        ("Put it in C:\\My Old Files\\A.txt now.", "Put it in C:\\My Old Files\\A.txt now.", True),
        ("Das ist kein englischer Satz hier.", "Das ist kein englischer Satz hier.", False),
        ("The Lord of the Rings", "The Lord of the Rings", False),
    ],
)
def test_a_copied_clause_is_told_from_a_name_and_from_foreign_text(source, output, is_copied):
    assert bool(copied_part(source, output, "en")) == is_copied


def test_a_search_without_copying_cannot_begin_with_the_first_word_of_its_source(t5):
    (source,), states = t5.tokenizer.encode_sources([f"- {SOURCES[0]}"]), torch.ones(1, 32)
    score, own = without_copying(t5)([source]), t5.tokenizer.without_signals(source)
    at_first, later = (
        set(
            score(Queries(states, torch.ones(1, n), torch.tensor([0])))[0]
            .isinf()
            .nonzero()[:, 0]
            .tolist()
        )
        for n in (0, 9)
    )
    assert [t5.tokenizer.decode([x])[0] for x in at_first - later] == [
        SOURCES[0][0]
    ] and at_first - later < set(own)
    assert t5.tokenizer.encode_targets(["the"])[0][0] in later


def test_a_sentence_is_cut_where_a_clause_ends_rather_than_in_a_list_or_in_brackets():
    pieces = ["Take salt, oil, rice (white; or brown), beans and milk;", " then stir it all well."]
    assert clauses_of("".join(pieces), "en") == pieces
