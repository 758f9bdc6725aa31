"""What the published checkpoints' files say, on tiny models: their settings, tags and quirks."""

import json
import logging
import sys

import httpx2
import huggingface_hub
import pytest
import torch
import transformers as hf
from huggingface_hub.hf_api import ModelInfo, RepoFile
from safetensors.torch import load_file, save_file
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES as M2M
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as MBART
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB

import adaptmt
import tiny_models
from adaptmt.decoding.search import EXTRA_TOKENS
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.errors import AdaptmtError
from adaptmt.models.languages import pick
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.retrieval.approximate import load_faiss
from tiny_models import SOURCES, TARGET_TAG

# The keys of each family's config and generation config that bear on its output, but not its size.
OLD_KEYS = {"add_bias_logits": False, "static_position_embeddings": True, "classif_dropout": 0.0}
PUBLISHED = {
    "marian": (
        OLD_KEYS | {"normalize_before": False, "normalize_embedding": False, "num_beams": 4},
        {"forced_eos_token_id": 0, "max_length": 512, "num_beams": 4, "renormalize_logits": True},
    ),
    "mbart": (
        {"add_final_layer_norm": True, "normalize_before": True, "output_past": True},
        {"forced_eos_token_id": 2, "max_length": 200, "num_beams": 5, "early_stopping": True},
    ),
    "m2m100": (
        {"encoder_layerdrop": 0.05, "decoder_layerdrop": 0.05, "attention_dropout": 0.1},
        {"max_length": 200, "num_beams": 5, "early_stopping": True},
    ),
    "nllb": ({"tokenizer_class": "NllbTokenizer", "max_length": 200}, {"max_length": 200}),
    "fsmt": (
        {"attention_dropout": 0.1, "dropout": 0.2, "length_penalty": 1.0},
        {"forced_eos_token_id": 2, "max_length": 200, "num_beams": 5, "length_penalty": 1.1},
    ),
    "t5": ({"architectures": ["T5WithLMHeadModel"], "n_positions": 512, "output_past": True}, {}),
}
KNOWN = {
    "mbart": MBART,
    "nllb": NLLB,
    "m2m100": M2M["m2m100"],
    "en-ROMANCE": ["es", "es_AR", "es_ES", "fr", "fr_CA", "pt", "pt_BR", "pt_PT", "pt_br"],
    "en-pt": ["pob", "por"],
    "en-zh": ["cjy_Hans", "cmn", "cmn_Hans", "cmn_Hant", "gan", "lzh", "wuu", "yue", "yue_Hant"],
}


def load(folder, src="en", tgt="de"):
    return Model(ModelSource.find(str(folder)), src, tgt)


def updated(file, keys):
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))


def change_weights(folder, change):
    change(weights := load_file(folder / "model.safetensors"))
    save_file(weights, folder / "new", {"format": "pt"})
    (folder / "new").replace(folder / "model.safetensors")


@pytest.mark.parametrize("family", PUBLISHED)
def test_search_agrees_with_generate_under_the_published_settings(family, model_folder, tmp_path):
    folder = model_folder(family).copy(tmp_path / "model")
    for name, keys in zip(("config", "generation_config"), PUBLISHED[family], strict=True):
        updated(folder / f"{name}.json", keys)
    if family == "marian":  # its padding, which is banned, takes much of the probability
        change_weights(folder, lambda weights: weights["final_logits_bias"][0, -1:].add_(12))
    ours, (oracle, tokenizer) = Translator(load(folder), "fp32"), tiny_models.load(folder)
    tag = [tokenizer.convert_tokens_to_ids(TARGET_TAG[family])] if family in TARGET_TAG else []
    sources = ours.tokenizer.encode_sources(SOURCES[38:42])
    found = ours.search(sources, DecodeSettings(precision="fp32"))
    for line, source, each in zip(SOURCES[38:42], sources, found, strict=True):
        expected = oracle.generate(
            **tiny_models.source_inputs(family, tokenizer, [line]),
            **{"num_beams": 4, "length_penalty": 1.0, "early_stopping": False},
            max_new_tokens=3 * len(source) + EXTRA_TOKENS + len(tag),
            forced_bos_token_id=tag[0] if tag else None,
        )
        assert tag + each.tokens == expected[0, 1:].tolist()
    adaptmt.export(adaptmt.load(folder, "en", "de"), tmp_path / "export")
    exported = hf.GenerationConfig.from_pretrained(tmp_path / "export")
    assert bool(exported.renormalize_logits) == (family == "marian")


def test_a_stale_output_layer_is_tied_again_for_marian_alone(model_folder, load_model, tmp_path):
    def add_a_stale_one(weights):
        weights["lm_head.weight"] = torch.randn_like(weights["model.shared.weight"])

    change_weights(folder := model_folder("marian").copy(tmp_path / "stale"), add_a_stale_one)
    assert load(folder).fingerprint == load_model("marian").fingerprint
    flan = load_model("flan-t5").pretrained
    assert not torch.equal(flan.lm_head.weight, flan.shared.weight)


def test_madlad_gets_the_tag_of_its_target_and_no_prompt(model_folder, tmp_path):
    tags = ["<2en>", "<2de>", "<2ja>", "<2zh>", "<2zh_Hant>", "<2fil>", "<2back_translated>"]
    pieces = json.loads((model_folder("t5") / "tokenizer.json").read_text())["model"]["vocab"]
    vocabulary = [*map(tuple, pieces), *((tag, 0.0) for tag in tags)]
    (theirs := hf.T5Tokenizer(vocab=vocabulary, extra_ids=0)).save_pretrained(tmp_path)
    hf.T5Config(feed_forward_proj="gated-gelu", decoder_start_token_id=0).save_pretrained(tmp_path)
    for tgt, tag in {"de": "<2de>", "zh-TW": "<2zh_Hant>", "tl": "<2fil>"}.items():
        ours = Tokenizer(ModelSource.find(str(tmp_path)), "ja", tgt)
        assert ours.encode_sources(["Salt."]) == [theirs.encode(f"{tag} Salt.")]
        assert (ours.prompts, ours.breaks_off_at) == (None, None)


@pytest.mark.parametrize(
    ("model", "codes"),
    [
        ("mbart", {"zh": "zh_CN", "zh-Hans": "zh_CN", "pt-BR": "pt_XX", "ar-EG": "ar_AR"}),
        ("nllb", {"fa": "pes_Arab", "fa-AF": "prs_Arab", "no": "nob_Latn", "nn": "nno_Latn"}),
        ("nllb", {"tl": "tgl_Latn", "fil": "tgl_Latn", "ms": "zsm_Latn", "sr": "srp_Cyrl"}),
        ("nllb", {"ar": "arb_Arab", "ar-SA": "arb_Arab", "ar-EG": "arz_Arab", "zh-HK": "zho_Hant"}),
        ("nllb", {"az": "azj_Latn", "ku": "kmr_Latn", "sw": "swh_Latn", "iw": "heb_Hebr"}),
        ("m2m100", {"nb": "no", "nb-NO": "no", "fil": "tl", "zh-CN": "zh", "pt-BR": "pt"}),
        ("en-ROMANCE", {"pt-BR": "pt_BR", "pt-AO": "pt", "fr-ca": "fr_CA", "es-419": "es"}),
        ("en-pt", {"pt-BR": "pob", "pt": "por", "pt-PT": "por"}),
        ("en-zh", {"zh": "cmn_Hans", "zh-CN": "cmn_Hans", "zh-TW": "cmn_Hant"}),
    ],
)
def test_ordinary_codes_find_a_models_own(model, codes):
    assert {code: pick(code, KNOWN[model], "target") for code in codes} == codes


@pytest.mark.parametrize(
    ("model", "code", "offered"),
    [("mbart", "zh-TW", "zh_CN"), ("nllb", "sr-Latn", "srp_Cyrl"), ("m2m100", "zh-Hant", "zh")],
)
def test_a_script_is_never_changed_silently(model, code, offered):
    with pytest.raises(AdaptmtError, match=f"in its script.* name it: {offered}"):
        pick(code, KNOWN[model], "target")


def test_a_source_may_have_any_script_if_the_model_names_none():
    assert pick("zh-TW", KNOWN["m2m100"], "source") == "zh"


@pytest.fixture
def cached_with_bin(model_folder, tmp_path, monkeypatch):
    """A hub cache that holds `lab/old`, whose only weights are a .bin file."""
    repository, commit = tmp_path / "models--lab--old", "a" * 40
    (repository / "refs").mkdir(parents=True), (repository / "snapshots").mkdir()
    (repository / "refs/main").write_text(commit)
    folder = model_folder("t5").copy(repository / "snapshots" / commit)
    torch.save(tiny_models.load(folder)[0].state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    return folder


def test_a_model_with_only_a_bin_file_loads_without_a_warning(cached_with_bin, monkeypatch, caplog):
    files = [
        RepoFile(path=x.name, size=1, oid="b" * 40)
        for x in cached_with_bin.iterdir()
        if x.is_file()
    ]
    info = ModelInfo(id="lab/old", sha=cached_with_bin.name)
    monkeypatch.setattr(huggingface_hub.HfApi, "repo_info", lambda *_, **__: info)
    monkeypatch.setattr(huggingface_hub.HfApi, "list_repo_tree", lambda *_, **__: files)
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "propagate", True)
    assert ModelSource.find("lab/old").all_files() == cached_with_bin
    assert not caplog.records


def test_behind_a_broken_proxy_the_cache_serves(cached_with_bin, monkeypatch):
    def refuse(*_, **__):
        raise httpx2.ProxyError("407 Proxy Authentication Required")

    monkeypatch.setattr(huggingface_hub.HfApi, "repo_info", refuse)
    monkeypatch.setattr(huggingface_hub.HfApi, "list_repo_tree", refuse)
    assert ModelSource.find("lab/old").all_files() == cached_with_bin
    with pytest.raises(AdaptmtError, match="did not give it: 407 Proxy"):
        ModelSource.find("lab/other")


def test_on_macos_faiss_starts_no_threads(monkeypatch):
    load_faiss()  # or it would be imported for another system
    environment = {}
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr("os.environ", environment)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    assert load_faiss().omp_get_max_threads() == 1
    assert environment == {"KMP_DUPLICATE_LIB_OK": "TRUE"}
