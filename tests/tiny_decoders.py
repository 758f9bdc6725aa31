"""Tiny decoder-only models, built offline and trained briefly by transformers alone.

Each has its family's kind of tokenizer and chat format, and what sets its layers apart.
"""

import json
from typing import NamedTuple

import tokenizers
import torch
import transformers as hf
from tokenizers import decoders, pre_tokenizers, processors

from tiny_models import PAIRS, SOURCES, TARGETS

REQUEST = "Translate the following text from English into German.\nEnglish: "
SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
# A full stop takes the line feeds after it, as in Llama 3 and Qwen.
WORDS = r" ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+\n*|\s+"


def _chat(before, user, assistant, between):
    turn = f"{{% if x.role == 'user' %}}{user}{{{{ x.content }}}}{between}{{% else %}}"
    turn += f"{assistant[0]}{{{{ x.content }}}}{assistant[1]}{{% endif %}}"
    asking = f"{{% if add_generation_prompt %}}{assistant[0].strip(' ')}{{% endif %}}"
    return f"{before}{{% for x in messages %}}{turn}{{% endfor %}}{asking}"


CHATML = _chat(
    "", "<|im_start|>user\n", ("<|im_start|>assistant\n", "<|im_end|>\n"), "<|im_end|>\n"
)
INST = _chat("<s>", "[INST] ", (" ", "</s>"), " [/INST]")
TURNS = _chat(
    "<s>", "<start_of_turn>user\n", ("<start_of_turn>model\n", "<end_of_turn>\n"), "<end_of_turn>\n"
)


class Kind(NamedTuple):
    config: type
    options: dict
    is_byte_level: bool
    chat: str | None
    end: str


LLAMA_3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA_3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 64}
GEMMA = {"head_dim": 12, "query_pre_attn_scalar": 16, "sliding_window": 400}
GEMMA_2 = GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 8.0}
GEMMA_3 = GEMMA | {"layer_types": ["sliding_attention", "full_attention"]}
KINDS = {
    "llama": Kind(hf.LlamaConfig, {"rope_parameters": LLAMA_3}, True, None, "</s>"),
    "mistral": Kind(hf.MistralConfig, {"num_key_value_heads": 4}, False, INST, "</s>"),
    "qwen2": Kind(hf.Qwen2Config, {"tie_word_embeddings": True}, True, CHATML, "<|im_end|>"),
    "qwen3": Kind(hf.Qwen3Config, {"head_dim": 16}, True, CHATML, "<|im_end|>"),
    "gemma": Kind(hf.GemmaConfig, {"head_dim": 12}, False, TURNS, "<end_of_turn>"),
    "gemma2": Kind(hf.Gemma2Config, GEMMA_2, False, TURNS, "<end_of_turn>"),
    "gemma3": Kind(hf.Gemma3TextConfig, GEMMA_3, False, TURNS, "<end_of_turn>"),
}


def build(family, folder):
    torch.manual_seed(0)
    kind = KINDS[family]
    tokenizer = _tokenizer(kind)
    ids = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2, "vocab_size": len(tokenizer)}
    config = kind.config(**SHAPE | ids | kind.options)
    config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)  # some families rebuild theirs
    model = hf.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    with torch.enable_grad():  # whichever test is the first to need it
        for step in range(48):
            logits, labels = forced_logits(family, model, tokenizer, PAIRS[step % 3 :: 3][:4])
            torch.nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()
            optimizer.zero_grad()
    model.save_pretrained(folder)


def load(folder):
    model = hf.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    return model, hf.AutoTokenizer.from_pretrained(folder)


def prompt_of(tokenizer, source):
    """The default prompt, as transformers' own documentation would make it."""
    if not tokenizer.chat_template:
        return f"<s>{REQUEST}{source}\nGerman:"
    message = {"role": "user", "content": REQUEST + source}
    asked = tokenizer.apply_chat_template([message], tokenize=False, add_generation_prompt=True)
    return asked + " " * (tokenizer.chat_template == INST) + "German:"


def forced_logits(family, model, tokenizer, pairs):
    """transformers' logits and the labels of the target tokens. Each text is tokenised whole."""
    prompts = [prompt_of(tokenizer, source) for source, _ in pairs]
    texts = [f"{x} {y}{KINDS[family].end}" for x, (_, y) in zip(prompts, pairs, strict=True)]
    inputs = tokenizer(texts, add_special_tokens=False, padding=True, padding_side="right")
    ids, mask = torch.tensor(inputs["input_ids"]), torch.tensor(inputs["attention_mask"])
    lengths = torch.tensor([*map(len, tokenizer(prompts, add_special_tokens=False)["input_ids"])])
    is_target = (mask.bool() & (torch.arange(ids.size(1)) >= lengths[:, None]))[:, 1:]
    return model(ids, attention_mask=mask).logits[:, :-1][is_target], ids[:, 1:][is_target]


def _tokenizer(kind):
    special = ["<s>", "</s>", "<pad>", "<unk>", "<|im_start|>", "<|im_end|>"]
    special += ["<start_of_turn>", "<end_of_turn>"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    if kind.is_byte_level:
        words = pre_tokenizers.Split(tokenizers.Regex(WORDS), "isolated")
        by_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, by_bytes])
        tokenizer.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    else:
        lines = pre_tokenizers.Split("\n", "isolated")
        spaces = pre_tokenizers.Metaspace(prepend_scheme="first")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([spaces, lines])
        pieces = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.decoder, alphabet = decoders.Sequence(pieces), [*"[]/INST"]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=700, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    prompts = [f"{REQUEST}Salt.\nGerman: user\nassistant\nmodel\n"] * 30
    tokenizer.train_from_iterator([*SOURCES, *TARGETS, *prompts], trainer)
    if not kind.is_byte_level:
        stored = json.loads(tokenizer.to_str())
        vocabulary, stored["model"]["byte_fallback"] = stored["model"]["vocab"], True
        vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(stored))
    if kind.chat != CHATML:
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    names = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=kind.chat, **names)
