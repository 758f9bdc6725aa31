import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import tiny_models
from adaptmt.errors import AdaptmtError
from adaptmt.models.batch import token_batches
from adaptmt.models.languages import pick
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from tiny_models import PAIRS


def logits_of(model, pairs):
    examples = list(model.tokenizer.encode_pairs(pairs).values())
    logits = model.network.head(model.network(examples))
    return logits, torch.tensor([token for each in examples for token in each.target])


def test_tokens_logits_and_gradients_equal_those_of_transformers(family, load_model, model_folder):
    model, (oracle, tokenizer) = load_model(family), tiny_models.load(model_folder(family))
    ours = logits_of(model, PAIRS[30:36])
    theirs = tiny_models.forced_logits(family, oracle, tokenizer, PAIRS[30:36])
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)

    for logits, labels in (ours, theirs):
        torch.nn.functional.cross_entropy(logits, labels).backward()
    expected = dict(oracle.named_parameters())
    for name, parameter in model.pretrained.named_parameters():
        if family == "mbart" or "embed_positions" not in name:
            torch.testing.assert_close(parameter.grad, expected[name].grad, atol=1e-4, rtol=1e-3)


def test_a_changed_model_is_the_same_after_saving_and_loading(family, load_model, tmp_path):
    model, untouched = load_model(family), load_model(family)
    with torch.no_grad():
        for parameter in model.network.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    model.save(tmp_path)
    loaded = Model(ModelSource.find(str(tmp_path)), "en", "de")
    torch.testing.assert_close(logits_of(loaded, PAIRS[:3]), logits_of(model, PAIRS[:3]))
    assert loaded.fingerprint == model.fingerprint != untouched.fingerprint


def test_targets_decode_to_the_text_that_was_encoded(family, load_model):
    tokenizer, line = load_model(family).tokenizer, "Die Zwiebeln schälen und fein würfeln."
    assert tokenizer.decode(tokenizer.encode_targets([line])[0]) == line


def test_control_tokens_in_a_line_stay_text(family, load_model):
    tokenizer = load_model(family).tokenizer
    (tokens,) = tokenizer.encode_sources(["Peel </s> the <pad> onions"])
    assert tokens.index(tokenizer.eos) == len(tokens) - 1
    assert tokenizer.pretrained.pad_token_id not in tokens


@pytest.mark.parametrize(
    ("name", "src", "tgt", "message"),
    [
        ("marian", "fr", "de", "no source language 'fr'. The model has: en"),
        ("marian", "en", "fr", "no target language 'fr'. The model has: de"),
        ("marian-multi", "en", "fr", "The model has: de, nl"),
        ("mbart", "en", "xx", "no target language 'xx'. The model has: af, ar,"),
        ("m2m100", "german", "en", "no source language 'german'.* de, "),
        ("nllb", "en", "qq", "no target language 'qq'.* de, "),
        ("fsmt", "de", "en", "cannot translate de to en. The model has: en to de"),
        ("t5", "de", "en", "cannot translate de to en. The model has: en to de"),
        ("flan-t5", "en", "ja", "The model has: de to en, en to de"),
    ],
)
def test_an_unknown_language_lists_the_known_ones(load_model, name, src, tgt, message):
    with pytest.raises(AdaptmtError, match=message):
        load_model(name, src, tgt)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("de", "deu_Latn"),
        ("DE", "deu_Latn"),
        ("de-CH", "deu_Latn"),
        ("deu_Latn", "deu_Latn"),
        ("zh", "zho_Hans"),
        ("zh-TW", "zho_Hant"),
        ("ar", "arb_Arab"),
    ],
)
def test_plain_codes_find_the_models_own(code, expected):
    known = ["deu_Latn", "zho_Hans", "zho_Hant", "arb_Arab", "arb_Latn", "arz_Arab"]
    assert pick(code, known, "target") == expected


def test_a_code_that_fits_two_tags_is_refused():
    with pytest.raises(AdaptmtError, match="ambiguous"):
        pick("pt", ["pt_BR", "pt_PT"], "target")


def test_a_models_identity_follows_its_bytes_and_not_its_place(model_folder, tmp_path):
    copy = model_folder("t5").copy(tmp_path / "copy")
    original = ModelSource.find(str(model_folder("t5"))).identity()
    assert ModelSource.find(str(copy)).identity() == original
    shutil.copy(model_folder("flan-t5") / "model.safetensors", copy)
    assert ModelSource.find(str(copy)).identity() != original


def test_missing_or_broken_weights_are_refused(model_folder, tmp_path):
    with pytest.raises(AdaptmtError, match="is not a folder, and the Hugging Face hub"):
        ModelSource.find("nobody/no-such-model")
    copy = model_folder("t5").copy(tmp_path / "copy")
    weights = load_file(copy / "model.safetensors")
    del weights["decoder.final_layer_norm.weight"]
    save_file(weights, tmp_path / "partial")
    (tmp_path / "partial").replace(copy / "model.safetensors")
    with pytest.raises(AdaptmtError, match=r"lack decoder\.final_layer_norm"):
        Model(ModelSource.find(str(copy)), "en", "de")
    (copy / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(AdaptmtError, match="cannot load its weights"):
        Model(ModelSource.find(str(copy)), "en", "de")


@given(st.lists(st.integers(1, 60)), st.integers(1, 200))
def test_token_batches_hold_everything_once_and_within_budget(lengths, budget):
    batches = token_batches(lengths, budget)
    assert sorted(i for batch in batches for i in batch) == list(range(len(lengths)))
    for batch in batches:
        assert len(batch) == 1 or len(batch) * max(lengths[i] for i in batch) <= budget
