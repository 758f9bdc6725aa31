"""The words by which tools and people say that a translation is only a draft."""

import re

_DRAFT = re.compile(
    r"draft|fuzzy|reject|needs|machine|pre.?translat|pending|in.?progress|partially|fragment"
    r"|\b(?:un|not.?)(?:review|approv|translated|confirm|start|finish|verif)|\bto.?(?:do|review)"
    r"|^(?:new|initial|n?mt!?)$",
    re.IGNORECASE,
)


def is_draft(status: str | None) -> bool:
    return bool(status and _DRAFT.search(status.strip()))
