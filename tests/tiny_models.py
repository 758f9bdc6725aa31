"""Tiny instances of every family, built offline and trained briefly by transformers alone.

Untrained ones repeat one token and never stop, which would test little of a search.
"""

import io
import json
from importlib.resources import files

import sentencepiece
import tokenizers
import torch
import transformers as hf

FAMILIES = ["marian", "marian-multi", "mbart", "m2m100", "nllb", "fsmt", "t5", "flan-t5"]
# Read without adaptmt's readers, which do not run on a GPU image's Python.
SOURCES, TARGETS = (
    files("adaptmt").joinpath(f"data/sample/recipes/train.{x}").read_text("utf-8").split("\n")[:70]
    for x in ("en", "de")
)
PAIRS = list(zip(SOURCES, TARGETS, strict=True))
T5_PROMPT = "translate English to German: "
# What each family's own documentation puts before the source, and forces after the start.
SOURCE_PREFIX = {"marian-multi": ">>deu<< ", "t5": T5_PROMPT, "flan-t5": T5_PROMPT}
TARGET_TAG = {"mbart": "de_DE", "m2m100": "__de__", "nllb": "deu_Latn"}

SHAPE = {
    "d_model": 32,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
    "max_position_embeddings": 256,
    "scale_embedding": True,
}


@torch.enable_grad()  # whichever test is the first to need it
def build(family, folder):
    torch.manual_seed(0)
    raw = folder / "raw"
    raw.mkdir(parents=True)
    tokenizer, model = BUILDERS[family](raw)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(family == "mbart" or "embed_positions" not in name)
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-2)
    for step in range(48):
        pairs = PAIRS[step % 3 :: 3][:8]
        logits, labels = forced_logits(family, model.eval(), tokenizer, pairs)
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    if family in TARGET_TAG:
        tokenizer.tgt_lang = None  # as on the hub
    tokenizer.save_pretrained(folder)


def load(folder):
    return hf.AutoModelForSeq2SeqLM.from_pretrained(folder), hf.AutoTokenizer.from_pretrained(
        folder
    )


def source_inputs(family, tokenizer, lines):
    lines = [SOURCE_PREFIX.get(family, "") + line for line in lines]
    inputs = tokenizer(lines, padding=True, return_tensors="pt")
    return {name: inputs[name] for name in ("input_ids", "attention_mask")}


def forced_logits(family, model, tokenizer, pairs):
    """transformers' logits and the labels, for every target token but the language tag."""
    labels, outputs = forced(family, model, tokenizer, pairs)
    return outputs.logits[labels >= 0], labels[labels >= 0]


def forced(family, model, tokenizer, pairs, **options):
    sources, targets = zip(*pairs, strict=True)
    if family in TARGET_TAG:
        tokenizer.tgt_lang = TARGET_TAG[family].strip("_")
    if family == "fsmt":
        ids = {token: id_ for id_, token in tokenizer.decoder.items()}
        german = hf.FSMTTokenizer(
            ["de", "en"], tokenizer.tgt_vocab_file, tokenizer.src_vocab_file, tokenizer.merges_file
        )
        assert german.encoder == ids
        encoded = german(list(targets), padding=True, return_tensors="pt")
    else:
        encoded = tokenizer(text_target=list(targets), padding=True, return_tensors="pt")
    start = torch.full((len(pairs), 1), model.config.decoder_start_token_id)
    outputs = model(
        **source_inputs(family, tokenizer, sources),
        decoder_input_ids=torch.cat([start, encoded["input_ids"][:, :-1]], 1),
        use_cache=False,
        **options,
    )
    labels = encoded["input_ids"].masked_fill(encoded["attention_mask"] == 0, -100)
    if family in TARGET_TAG:
        labels[:, 0] = -100
    return labels, outputs


def _sentencepiece(path, lines, size=300):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        vocab_size=size,
        character_coverage=1.0,
        minloglevel=2,
        num_threads=1,
    )
    path.write_bytes(model.getvalue())
    loaded = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [(loaded.id_to_piece(i), loaded.get_score(i)) for i in range(size)]


def _pieces(raw):
    """Without sentencepiece's own three special ones."""
    return _sentencepiece(raw / "joint.model", [*SOURCES, *TARGETS, T5_PROMPT])[3:]


def _write_vocabulary(path, tokens):
    path.write_text(json.dumps({token: i for i, token in enumerate(dict.fromkeys(tokens))}))
    return str(path)


def _bpe(special, pre_tokenizer, **options):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(**options))
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400, special_tokens=special, show_progress=False, **options
    )
    tokenizer.train_from_iterator([*SOURCES, *TARGETS], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


FAIRSEQ_SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]


def _marian(raw, tags=()):
    sides = _sentencepiece(raw / "s.spm", SOURCES, 200), _sentencepiece(raw / "t.spm", TARGETS, 200)
    pieces = [piece for side in sides for piece, _ in side[3:]]
    vocabulary = _write_vocabulary(raw / "vocab.json", ["</s>", "<unk>", *tags, *pieces, "<pad>"])
    tokenizer = hf.MarianTokenizer(
        str(raw / "s.spm"),
        str(raw / "t.spm"),
        vocabulary,
        source_lang="en",
        target_lang="gem" if tags else "de",
    )
    pad = tokenizer.pad_token_id
    config = hf.MarianConfig(
        vocab_size=len(tokenizer),
        pad_token_id=pad,
        decoder_start_token_id=pad,
        eos_token_id=0,
        activation_function="swish",
        **SHAPE,
    )
    model = hf.MarianMTModel(config)
    model.final_logits_bias.normal_(std=0.5)
    model.generation_config.bad_words_ids = [[pad]]
    return tokenizer, model


def _mbart(raw):
    vocabulary = [("<unk>", 0.0), ("<s>", 0.0), ("</s>", 0.0), *_pieces(raw)]
    tokenizer = hf.MBart50Tokenizer(vocab=vocabulary, src_lang="en_XX")
    config = hf.MBartConfig(vocab_size=len(tokenizer), decoder_start_token_id=2, **SHAPE)
    return tokenizer, hf.MBartForConditionalGeneration(config)


def _m2m100(raw):
    tokens = [*FAIRSEQ_SPECIAL, *(piece for piece, _ in _pieces(raw))]
    vocabulary = _write_vocabulary(raw / "vocab.json", tokens)
    tokenizer = hf.M2M100Tokenizer(vocabulary, str(raw / "joint.model"), "en")
    config = hf.M2M100Config(vocab_size=len(tokens) + 108, **SHAPE)
    return tokenizer, hf.M2M100ForConditionalGeneration(config)


def _nllb(raw):
    vocabulary, merges = _bpe(FAIRSEQ_SPECIAL, tokenizers.pre_tokenizers.Metaspace())
    tokenizer = hf.NllbTokenizer(vocabulary, merges, src_lang="eng_Latn")
    config = hf.M2M100Config(vocab_size=len(tokenizer), **SHAPE)
    return tokenizer, hf.M2M100ForConditionalGeneration(config)


def _fsmt(raw):
    splitter = tokenizers.pre_tokenizers.Whitespace()
    vocabulary, merges = _bpe([], splitter, end_of_word_suffix="</w>")
    tokens = sorted(vocabulary)
    (raw / "merges.txt").write_text("".join(f"{a} {b}\n" for a, b in merges), encoding="utf-8")
    # The two sides number their tokens differently, as the English-Russian models do.
    tokenizer = hf.FSMTTokenizer(
        ["en", "de"],
        _write_vocabulary(raw / "src.json", [*FAIRSEQ_SPECIAL, *tokens]),
        _write_vocabulary(raw / "tgt.json", [*FAIRSEQ_SPECIAL, "extra", *reversed(tokens)]),
        str(raw / "merges.txt"),
    )
    config = hf.FSMTConfig(
        langs=["en", "de"],
        src_vocab_size=len(tokenizer.encoder),
        tgt_vocab_size=len(tokenizer.decoder),
        **SHAPE,
    )
    return tokenizer, hf.FSMTForConditionalGeneration(config)


def _t5(raw, flan=False):
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *_pieces(raw)]
    tokenizer = hf.T5Tokenizer(vocab=vocabulary, extra_ids=0)
    config = hf.T5Config(
        vocab_size=len(tokenizer),
        d_model=32,
        d_kv=12,
        d_ff=48,
        num_layers=2,
        num_heads=2,
        decoder_start_token_id=0,
        task_specific_params={"translation_en_to_de": {"prefix": T5_PROMPT}},
        **({"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if flan else {}),
    )
    model = hf.T5ForConditionalGeneration(config)
    if flan:
        model.lm_head.weight = torch.nn.Parameter(0.1 * torch.randn_like(model.lm_head.weight))
    return tokenizer, model


BUILDERS = {
    "marian": _marian,
    "marian-multi": lambda raw: _marian(raw, [">>deu<<", ">>nld<<"]),
    "mbart": _mbart,
    "m2m100": _m2m100,
    "nllb": _nllb,
    "fsmt": _fsmt,
    "t5": _t5,
    "flan-t5": lambda raw: _t5(raw, flan=True),
}
