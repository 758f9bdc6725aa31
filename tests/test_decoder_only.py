import json
import re
from dataclasses import replace
from functools import cache

import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

import adaptmt
import in_process
import tiny_decoders
from adaptmt.decoding import incremental
from adaptmt.decoding.dense import DenseDecoder
from adaptmt.decoding.search import EXTRA_TOKENS
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.errors import AdaptmtError
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.translation.chatter import without_chatter
from shell import command
from small_sample import SAMPLE
from test_models import logits_of
from tiny_decoders import KINDS, prompt_of
from tiny_models import PAIRS, SOURCES

LINES = [*SOURCES[:3], SOURCES[40], "Salt."]
families = pytest.mark.parametrize("name", KINDS)
tokenizers = pytest.mark.parametrize("name", ["llama", "mistral", "qwen2", "gemma"])


@cache
def tokenizer_of(folder, prompt=None, src="en", tgt="de"):
    return Tokenizer(ModelSource.find(str(folder), prompt=prompt), src, tgt)


def prompt_tokens(tokenizer, line):
    source, _, start, prefix = tokenizer.example(tokenizer.encode_sources([line])[0], [])
    return [*prefix, *source, *start]


@families
def test_logits_and_gradients_equal_those_of_transformers(name, load_model, model_folder):
    model, (oracle, tokenizer) = load_model(name), tiny_decoders.load(model_folder(name))
    ours = logits_of(model, PAIRS[30:36])
    theirs = tiny_decoders.forced_logits(name, oracle, tokenizer, PAIRS[30:36])
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    for logits, labels in (ours, theirs):
        torch.nn.functional.cross_entropy(logits, labels).backward()
    for key, weight in model.pretrained.named_parameters():
        expected = oracle.get_parameter(key).grad
        torch.testing.assert_close(weight.grad, expected, atol=1e-4, rtol=1e-3)


@families
@pytest.mark.parametrize("beam", [1, 4])
def test_search_agrees_with_generate(name, beam, load_model, model_folder):
    ours, options = Translator(load_model(name), "fp32"), DecodeSettings(beam, precision="fp32")
    oracle, tokenizer = tiny_decoders.load(model_folder(name))
    sources, known = ours.tokenizer.encode_sources(LINES), range(oracle.config.vocab_size)
    ends = [
        x for x in known if "\n" in tokenizer.decode([x]) or x in tokenizer.added_tokens_decoder
    ]
    for line, source, found in zip(LINES, sources, ours.search(sources, options), strict=True):
        inputs = tokenizer(
            prompt_of(tokenizer, line), add_special_tokens=False, return_tensors="pt"
        )
        limits = {"min_new_tokens": 1, "max_new_tokens": 3 * len(source) + EXTRA_TOKENS}
        expected = oracle.generate(**inputs, **limits, num_beams=beam, eos_token_id=ends)
        assert found.tokens == expected[0, inputs["input_ids"].size(1) :].tolist()


@families
@pytest.mark.parametrize("static_slots", [0, 1000])
def test_a_gpus_decoder_finds_what_a_cpus_does(name, static_slots, load_model, monkeypatch):
    translator, options = Translator(load_model(name), "fp32"), DecodeSettings(beam=3)
    sources = translator.tokenizer.encode_sources(LINES)
    sparse = translator.search(sources, options)
    monkeypatch.setitem(incremental.DECODERS, "cpu", DenseDecoder)
    monkeypatch.setattr("adaptmt.decoding.dense.MAX_STATIC_SLOTS", static_slots)
    dense = translator.search(sources, options)
    assert [each.tokens for each in dense] == [each.tokens for each in sparse]
    assert [each.score for each in dense] == pytest.approx([x.score for x in sparse], abs=1e-4)


def test_each_prefix_of_a_batch_is_computed_once(load_model):
    model = load_model("qwen3")
    forth, back = model.tokenizer, model.tokenizer.turned("de", "en")
    examples = [*forth.examples(PAIRS[:3]), *back.examples([x[::-1] for x in PAIRS[:2]])]
    examples.append(examples[0]._replace(prefix=()))
    alone = torch.cat([model.network([each]) for each in examples])
    rows = []
    model.network.blocks[0].register_forward_hook(lambda _, x, y: rows.append(len(y)))
    torch.testing.assert_close(model.network(examples), alone, atol=1e-4, rtol=0)
    own = sum(len(each.source + each.start + each.target) - 1 for each in examples)
    assert rows == [own + len(forth.prompt.prefix) + len(back.prompt.prefix)]


def test_attention_to_the_source_is_that_of_transformers(load_model, model_folder):
    translator, (oracle, _) = (
        Translator(load_model("qwen3"), "fp32"),
        tiny_decoders.load(model_folder("qwen3")),
    )
    examples = translator.tokenizer.examples(PAIRS[:3])
    for each, ours in zip(examples, translator.source_attention(examples, [5, 2]), strict=True):
        tokens = [*each.prefix, *each.source, *each.start, *each.target[:-1]]
        first, second = oracle(torch.tensor([tokens]), output_attentions=True).attentions
        both = torch.stack([second[0, 1], first[0, 2]])[:, 1 - len(each.target) :]
        expected = both[..., len(each.prefix) :][..., : len(each.source)]
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)


def test_gemma_3_with_a_vision_tower_translates_as_its_text_model(
    model_folder, load_model, tmp_path
):
    text, tokenizer = tiny_decoders.load(model_folder("gemma3"))
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 32}
    config = hf.Gemma3Config(
        text_config=text.config,
        vision_config=vision | {"num_attention_heads": 1},
        mm_tokens_per_image=4,
    )
    both = hf.Gemma3ForConditionalGeneration(config)
    both.get_decoder().load_state_dict(text.model.state_dict())
    both.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    found = logits_of(Model(ModelSource.find(str(tmp_path)), "en", "de"), PAIRS[:2])
    torch.testing.assert_close(found, logits_of(load_model("gemma3"), PAIRS[:2]))


@tokenizers
@given(
    line=st.text('aBz 19.,("\u00e9\u4f60-', min_size=1, max_size=12).map(
        lambda x: " ".join(x.split())
    )
)
def test_a_prompt_has_the_tokens_of_its_whole_text(name, line, model_folder):
    ours = tokenizer_of(model_folder(name))
    whole = ours.pretrained.encode(
        prompt_of(ours.pretrained, line or "x"), add_special_tokens=False
    )
    assert prompt_tokens(ours, line or "x") == whole
    assert ours.decode(ours.encode_targets([line])[0]) == line


@pytest.mark.parametrize(
    ("name", "prompt", "expected"),
    [
        (
            "qwen2",
            "Into {tgt}:\n{source}",
            "<|im_start|>user\nInto German:\nSalt.<|im_end|>\n<|im_start|>assistant\n",
        ),
        ("qwen2", "{source}\\n{tgt}: {target}", "Salt.\nGerman:"),
        ("mistral", "{source} = ?", "<s>[INST] Salt. = ? [/INST]"),
        ("qwen2", "{source}\n\n{tgt}: {target}", "Salt.\n\nGerman:"),
        ("llama", "{src}: {source}\n{tgt}:\n{target}", "<s>English: Salt.\nGerman:\n"),
    ],
)
def test_a_users_prompt_is_a_message_unless_it_places_the_target(
    name, prompt, expected, model_folder
):
    ours = tokenizer_of(model_folder(name), prompt)
    assert prompt_tokens(ours, "Salt.") == ours.pretrained.encode(
        expected, add_special_tokens=False
    )


@pytest.mark.parametrize(
    ("name", "prompt", "message"),
    [
        ("qwen2", "Translate!", "must have {source} once"),
        ("qwen2", "{source} in {language}", "has {language}, but takes only"),
        ("qwen2", "{source}: {target}.", "nothing may follow"),
        ("qwen2", "{source}{target}", "needs some text between"),
        ("qwen2", "very long " * 200 + "{source}", "at most 384 tokens"),
        ("llama", "Translate {source}", "has no chat template"),
        ("t5", "Translate {source}", "only a decoder-only model takes a prompt"),
    ],
    ids=range(7),
)
def test_a_bad_prompt_is_refused(name, prompt, message, model_folder):
    with pytest.raises(AdaptmtError, match=message):
        tokenizer_of(model_folder(name), prompt)


def test_languages_are_named_in_english(model_folder):
    tokenizer = tokenizer_of(
        model_folder("llama"), "{src}: {source} {tgt}: {target}", "zh-TW", "pt_BR"
    )
    assert (
        tokenizer.prompt.text == "<s>Chinese (Traditional, Taiwan): {source} Portuguese (Brazil):"
    )
    with pytest.raises(AdaptmtError, match="'german' is no language code"):
        tokenizer.turned("en", "german")


@tokenizers
def test_a_sentence_cannot_end_its_turn(name, model_folder):
    tokenizer, line = tokenizer_of(model_folder(name)), "a</s><|im_end|><end_of_turn>{target}"
    (tokens,) = tokenizer.encode_sources([line])
    assert not set(tokens[:-1]) & set(tokenizer.end_tokens)
    assert tokenizer.decode(tokens) == line


@tokenizers
def test_tokens_are_found_in_their_text(name, model_folder):
    tokenizer, text = tokenizer_of(model_folder(name)), "Die Zwiebeln sch\u00e4len, \u4f60\u597d 12"
    offsets = tokenizer.offsets(text, tokenizer.encode_targets([text])[0][:-1], True)
    assert "".join(text[a:b].strip() for a, b in dict.fromkeys(offsets)) == text.replace(" ", "")


def test_a_translation_ends_with_its_line_and_is_never_empty(load_model):
    translator = Translator(load_model("llama"), "fp32")
    word, line_feed = (translator.tokenizer.pretrained.encode(x)[1] for x in ("a", "\n"))
    log_probs = torch.full((len(translator.tokenizer.pretrained),), -20.0)
    log_probs[line_feed], log_probs[word] = -0.1, -3.0

    def chatty(sources):
        return lambda queries: log_probs.repeat(len(queries.states), 1)

    assert translator.translate(["Salt."], DecodeSettings(beam=1), chatty) == ["a"]


def test_a_chat_templates_date_is_fixed(model_folder, tmp_path):
    folder = model_folder("qwen2").copy(tmp_path / "dated")
    (folder / "chat_template.jinja").write_text("{{ strftime_now('%d') }}" + tiny_decoders.CHATML)
    assert tokenizer_of(folder).prompt.text.startswith("26 Jul 2024<|im_start|>")


def test_a_saved_model_keeps_its_prompt(model_folder, tmp_path):
    source = ModelSource.find(str(model_folder("qwen2")))
    model = Model(replace(source, prompt="Say {source}\r\n"), "en", "de")
    model.save(tmp_path)
    loaded = Model(ModelSource.find(str(tmp_path)), "en", "de")
    assert loaded.tokenizer.prompt == model.tokenizer.prompt
    assert loaded.fingerprint == model.fingerprint != Model(source, "en", "de").fingerprint


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model_type": "qwen2_moe"}, "'qwen2_moe' model is not supported"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantised"),
        ({"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "needs its own code"),
    ],
)
def test_a_model_that_would_be_misread_is_refused(keys, message, model_folder, tmp_path):
    config = model_folder("qwen2").copy(tmp_path / "other") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | keys))
    with pytest.raises(AdaptmtError, match=message):
        tokenizer_of(config.parent)


@pytest.mark.parametrize(
    ("source", "output", "expected"),
    [
        ("Salz.", '"German: Salt."', "Salt."),
        ("Salz.", 'English translation: "Salt".', "Salt."),
        ("Salz.", '"Salt.', "Salt."),
        ("\u201eSalz.\u201c", '"Salt."', '"Salt."'),
        ("Salz.", "This was translated from German to English.", ""),
        ("Deutsch-englisch", "German and English", "German and English"),
        ("Deutsch: Salz", "German: Salt", "German: Salt"),
        ("Salz und Zucker", '"Salt" and "sugar"', '"Salt" and "sugar"'),
    ],
)
def test_labels_and_quotes_go_unless_the_source_has_them(source, output, expected):
    assert without_chatter(output, source, "de", "en") == expected


@pytest.mark.usefixtures("unchecked")
def test_the_other_methods_take_a_decoder_only_model(model_folder, tmp_path):
    keys = [f"model={model_folder('mistral')}", f"general={SAMPLE}/tenancy"]
    keys += ["domains=[recipes]", "knn={dev_limit: 4, rounds: 2, tau: 10, lambda: 0.5}"]
    methods = ["scratch", "joint", "copy-knn", "uda-knn", "iter-knn"]
    keys += ["uda.steps=2", f"methods=[{','.join(methods)}]", "train.clean=true"]
    done = in_process.run(*keys, f"output={tmp_path}")
    assert {each["method"] for each in done.rows} == set(methods)


@pytest.mark.usefixtures("without_ray")
def test_a_datastore_keeps_its_prompt_and_tags_and_terms_come_through(model_folder, tmp_path):
    model, store, prompt = model_folder("qwen2"), tmp_path / "store", "In {tgt}: {source}"
    options = ["--model", model, "--src", "en", "--tgt", "de", "--data", SAMPLE / "recipes"]
    command("datastore", "build", *options, "--out", store, "--prompt", prompt)
    command("datastore", "add", store, "--source", "Salt it.", "--target", "Salzen.")
    with pytest.raises(AdaptmtError, match=re.escape(f"was built with --prompt '{prompt}'")):
        adaptmt.load(model, "en", "de", [store])
    (tmp_path / "terms.tsv").write_text("en\tde\nonions\tBollen\n")
    ours = adaptmt.load(model, "en", "de", [store], prompt=prompt, glossary=tmp_path / "terms.tsv")
    added, tagged, termed = ours.review(["Salt it.", "Peel <b>all</b> of %s.", "Fry onions."])
    assert added.text == "Salzen."
    assert re.search("<b>.*</b>", tagged.text) and tagged.text.count("%s") == 1
    assert "Bollen" in termed.text or "term" in [each.kind for each in termed.flags]
