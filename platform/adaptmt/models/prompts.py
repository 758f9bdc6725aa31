"""The prompt of a decoder-only model: from a template to the tokens around each sentence."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from adaptmt.data.locales import english_name
from adaptmt.errors import AdaptmtError, require
from adaptmt.models.batch import Tokens

# Stored models and datastores depend on these two, so they must never change.
REQUEST = "Translate the following text from {src} into {tgt}.\n{src}: {source}"
REPLY = "{tgt}: "  # a reply that has begun like this has no room for an introduction
SOURCE, TARGET = "{source}", "{target}"
FIELDS = SOURCE, "{src}", "{tgt}", TARGET
# Some chat templates write today's date, which would change the translations from day to day.
FIXED_DATE = "{% macro strftime_now(format) %}26 Jul 2024{% endmacro %}"

Encode = Callable[[list[str]], list[Tokens]]


class Frame(NamedTuple):
    """What stands next to a sentence, and so decides how its two ends are tokenised."""

    space: bool = False  # before it
    tail: str = ""
    end: Sequence[int] = ()

    def encode(self, encode: Encode, lines: Sequence[str]) -> list[Tokens]:
        """Tokenise lines as they would be in mid-text, where a tokenizer adds no space itself."""
        before = "x " if self.space else "\n"
        lead, *encoded = encode([before[0], *(f"{before}{each}{self.tail}" for each in lines)])
        return [[*each[len(lead) :], *self.end] for each in encoded]


class Prompt(NamedTuple):
    text: str  # as the model reads it, with SOURCE for the sentence
    prefix: Tokens
    source: Frame  # it takes in the token after the sentence, as an encoder's source has its end
    start: Tokens
    target: Frame


def prompt_for(template: str | None, tokenizer: Any, src: str, tgt: str) -> Prompt:
    """A template with TARGET is the whole text. Any other is the user's message in a chat."""
    text, end = _whole_text(template, tokenizer)
    text = text.replace("{src}", english_name(src)).replace("{tgt}", english_name(tgt))
    before, _, after = text.partition(SOURCE)
    asking, encode = after.removesuffix(" "), partial(tokenizer.encode, add_special_tokens=False)
    # Line feeds can merge with a full stop, so they are tokenised together with the sentence.
    tail = found[0] if (found := re.match(r"[^\w\s<]*\n+", asking)) else ""
    start = encode(f"x{asking}")[len(encode(f"x{tail}")) :]
    require(len(start) > (not tail), "the prompt needs some text between {source} and {target}.")
    return Prompt(
        before + SOURCE + asking,
        encode(before.removesuffix(" ")),
        Frame(before.endswith(" "), tail, [] if tail else start[:1]),
        start if tail else start[1:],
        Frame(after != asking, end=[end]),
    )


def _whole_text(template: str | None, tokenizer: Any) -> tuple[str, int]:
    """Return all the text before a translation, and the token that ends one."""
    if template is not None:
        _require_sound(template := template.replace("\\n", "\n"))  # as it is typed in a shell
    if tokenizer.chat_template and TARGET not in (template or ""):
        asked, end = _in_a_chat(template or REQUEST, tokenizer)
        return asked + REPLY * (template is None), end
    whole = template or f"{REQUEST}\n{REPLY}{TARGET}"
    require(
        TARGET in whole,
        "it has no chat template, so the prompt must be the whole text, and end with {target}.",
    )
    bos = tokenizer.bos_token
    has_bos = tokenizer.encode("x")[0] == tokenizer.bos_token_id and not whole.startswith(bos)
    return (bos if has_bos else "") + whole.partition(TARGET)[0], tokenizer.eos_token_id


def _require_sound(template: str) -> None:
    for name in re.findall(r"\{\w+\}", template):
        require(name in FIELDS, f"the prompt has {name}, but takes only {', '.join(FIELDS)}.")
    require(template.count(SOURCE) == 1, "the prompt must have {source} once.")
    require(not template.partition(TARGET)[2].strip(), "nothing may follow {target} in the prompt.")


def _in_a_chat(message: str, tokenizer: Any) -> tuple[str, int]:
    from jinja2 import TemplateError

    render = partial(
        tokenizer.apply_chat_template,
        chat_template=FIXED_DATE + tokenizer.get_chat_template(),
        tokenize=False,
        enable_thinking=False,
    )
    question, answer = (
        {"role": "user", "content": message},
        {"role": "assistant", "content": TARGET},
    )
    try:
        asked = render([question], add_generation_prompt=True)
        answered, _, rest = render([question, answer]).partition(TARGET)
    except TemplateError as error:
        raise AdaptmtError(
            f"its chat template fails: {error} Give the whole prompt, ending with {{target}}."
        ) from None
    require(asked.count(SOURCE) == 1, "its chat template does not write the user's message once.")
    after = tokenizer.encode(rest, add_special_tokens=False)
    end = next((x for x in after if x in tokenizer.added_tokens_decoder), tokenizer.eos_token_id)
    return asked + " " * (answered == f"{asked} "), end
