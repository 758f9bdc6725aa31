"""From plain language codes to the tokens that tell a model what to translate."""

import copy
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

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
MADLAD_TAG = re.compile(r"<2([a-z]{2,3}(?:[_-]\w+)*)>")
OWN_CODES = {"pob": "pt-BR"}  # OPUS uses it so, against ISO 639
SAME = {"no": "nb", "fil": "tl"}
# Where a model has a region's variety as a language of its own. Saudi text is in standard Arabic.
VARIETIES: dict[tuple[str, str | None], str] = {
    **{("ar", "EG"): "arz", ("ar", "MA"): "ary", ("ar", "TN"): "aeb", ("ar", "IQ"): "acm"},
    **{("ar", "SY"): "apc", ("ar", "LB"): "apc", ("ar", "YE"): "acq"},
}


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
    if tokenizer.convert_tokens_to_ids("<2en>") != tokenizer.unk_token_id:
        return _madlad(tokenizer, src, tgt)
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


def _madlad(tokenizer: Any, src: str, tgt: str) -> Signals:
    """MADLAD-400 is a T5 that is told only the target language, by a tag before the source."""
    tags = {x[1]: x[0] for each in tokenizer.get_vocab() if (x := MADLAD_TAG.fullmatch(each))}
    pick(src, tags, "source")
    return Signals(tokenizer.encode(tags[pick(tgt, tags, "target")], add_special_tokens=False))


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
    wanted, tags = _tag(code), {each: _tag(each) for each in known}
    language = VARIETIES.get((wanted.language, wanted.region), wanted.language)
    same = [x for x in known if tags[x].language == language]
    if not (same := same or [x for x in known if tags[x].language == wanted.language]):
        listed = ", ".join(sorted({plain(each) for each in known}))
        raise AdaptmtError(f"no {side} language {code!r}. The model has: {listed}.")
    written = [each for each in same if tags[each].script == wanted.script]
    # A bare code asks for no script, and a bare label of a source rules none out.
    if wanted.is_bare or (side == "source" and any(tags[each].is_bare for each in same)):
        written = written or same
    require(
        bool(written),
        f"the model does not have the {side} language {code!r} in its script, {wanted.script}. To "
        f"take another, name it: {', '.join(same)}.",
    )
    ranks = {each: _distance(wanted, tags[each]) for each in written}
    best = [each for each in written if ranks[each] == min(ranks.values())]
    require(
        len({tags[each] for each in best}) == 1,
        f"{side} language {code!r} is ambiguous. Use one of: {', '.join(best)}.",
    )
    return best[0]


class _Tag(NamedTuple):
    language: str
    script: str | None  # the likely one, if none is named
    region: str | None
    names_script: bool

    @property
    def is_bare(self) -> bool:
        return not (self.region or self.names_script)


@cache
def _tag(code: str) -> _Tag:
    import langcodes

    code = OWN_CODES.get(code, code).removesuffix("_XX")
    if not langcodes.tag_is_valid(code):
        return _Tag(plain(code), None, None, False)
    parsed = langcodes.get(code)  # which replaces withdrawn codes, such as iw
    language = plain(parsed.language or code)
    return _Tag(SAME.get(language, language), script(code), parsed.territory, bool(parsed.script))


def _distance(wanted: _Tag, offered: _Tag) -> tuple[bool, bool, int, bool]:
    """Its own region comes first, then none, and then the nearest by CLDR's language matching."""
    import langcodes

    regions = [f"{each.language}-{each.region}" for each in (wanted, offered) if each.region]
    apart = langcodes.tag_distance(regions[0], regions[1]) if regions[1:] else 0
    return offered.region != wanted.region, bool(offered.region), apart, not offered.names_script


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
