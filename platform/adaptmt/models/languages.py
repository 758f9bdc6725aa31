"""From plain language codes to the tokens that tell a model what to translate."""

import copy
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from adaptmt.data.locales import plain, script
from adaptmt.errors import AdaptmtError, require

T5_LANGUAGES = {"en": "English", "de": "German", "fr": "French", "ro": "Romanian"}
T5_OUTPUT_TOKENS = 114
T5_PROMPTS = re.compile(
    r"\b(?:translate\b[\w ]{0,40}?\b(?:English|German|French|Romanian)(?::|$)"
    r"|(?:\w+ )?(?:sentence|question|premise|hypothesis|context|paragraph|choice|summarize)\d?:)",
    re.IGNORECASE,
)
LANGUAGE_TAG = re.compile(r"[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}|__[a-z]{2,3}__")


@dataclass(frozen=True)
class Signals:
    source_prefix: list[int] = field(default_factory=list)
    # The decoder is forced to begin with these.
    target_prefix: list[int] = field(default_factory=list)
    # How to encode targets, where that differs from sources.
    target_tokenizer: Callable[..., Any] | None = None
    # Text that the model would take for an order, if it came before more text.
    prompts: re.Pattern[str] | None = None
    # The length at which the model ends any output, because its training cut them there.
    breaks_off_at: int | None = None


def t5(config: Any, tokenizer: Any, src: str, tgt: str) -> Signals:
    prompts = {
        (task[1], task[2]): settings["prefix"]
        for name, settings in (getattr(config, "task_specific_params", None) or {}).items()
        if (task := re.fullmatch(r"translation_(\w+)_to_(\w+)", name))
    }
    # Flan-T5, known by its gated layers, lists only T5's three pairs but also learnt their
    # reverses. Plain T5 answers a reversed prompt with untranslated text.
    if config.is_gated_act or not prompts:
        for pair in [pair for x in T5_LANGUAGES if x != "en" for pair in (("en", x), (x, "en"))]:
            prompts.setdefault(pair, "translate {} to {}: ".format(*map(T5_LANGUAGES.get, pair)))
    prompt = prompts[_pick_pair(src, tgt, prompts)]
    return Signals(
        tokenizer.encode(prompt.strip(), add_special_tokens=False),
        prompts=T5_PROMPTS,
        breaks_off_at=T5_OUTPUT_TOKENS,
    )


def marian(config: Any, tokenizer: Any, src: str, tgt: str) -> Signals:
    _check_marian_side(src, tokenizer.source_lang, "source")
    tags = {tag.strip("><"): tag for tag in tokenizer.supported_language_codes}
    if not tags:
        _check_marian_side(tgt, tokenizer.target_lang, "target")
    prefix = [tokenizer.convert_tokens_to_ids(tags[pick(tgt, tags, "target")])] if tags else []
    return Signals(prefix, [], lambda lines, **options: tokenizer(text_target=lines, **options))


def tagged(config: Any, tokenizer: Any, src: str, tgt: str) -> Signals:
    """mBART-50, M2M100 and NLLB begin each side with a language token."""
    require(
        type(tokenizer).__name__ != "MBartTokenizer",
        "this is mBART-25, which places its language tokens differently. Use mBART-50.",
    )
    tokens = {**tokenizer.get_added_vocab(), **getattr(tokenizer, "lang_token_to_id", {})}
    tags = {tag.strip("_"): id_ for tag, id_ in tokens.items() if LANGUAGE_TAG.fullmatch(tag)}
    return Signals([tags[pick(src, tags, "source")]], [tags[pick(tgt, tags, "target")]])


def fsmt(config: Any, tokenizer: Any, src: str, tgt: str) -> Signals:
    _pick_pair(src, tgt, [(tokenizer.src_lang, tokenizer.tgt_lang)])
    target_side = copy.copy(tokenizer)
    target_side.src_lang = tokenizer.tgt_lang
    target_side.encoder = {token: id_ for id_, token in tokenizer.decoder.items()}
    return Signals(target_tokenizer=target_side)


def pick(code: str, known: Iterable[str], side: str) -> str:
    """Return the model's own spelling of a language: `de` finds `de_DE` and `deu_Latn`."""
    known = sorted(known)
    if code in known:
        return code
    matches = [each for each in known if plain(each) == plain(code)]
    if len(matches) > 1:
        matches = [each for each in matches if script(each) == script(code)] or matches
    if len(matches) == 1:
        return matches[0]
    if matches:
        listed = ", ".join(matches)
        raise AdaptmtError(f"{side} language {code!r} is ambiguous. Use one of: {listed}.")
    listed = ", ".join(sorted({plain(each) for each in known}))
    raise AdaptmtError(f"no {side} language {code!r}. The model has: {listed}.")


def _check_marian_side(code: str, declared: str | None, side: str) -> None:
    known = declared.split("+") if declared else []
    # A group such as `mul` or `ROMANCE` does not say which languages it holds.
    if known and all(len(plain(each)) == 2 for each in known):
        pick(code, known, side)


def _pick_pair(src: str, tgt: str, known: Iterable[tuple[str, str]]) -> tuple[str, str]:
    known = sorted(known)
    for pair in known:
        if (plain(pair[0]), plain(pair[1])) == (plain(src), plain(tgt)):
            return pair
    listed = ", ".join(f"{source} to {target}" for source, target in known)
    raise AdaptmtError(f"cannot translate {src} to {tgt}. The model has: {listed}.")
