"""What each path of the API does. `/translate` to `/suggest` follow LibreTranslate."""

import asyncio
from collections.abc import Callable
from typing import Any

from adaptmt.data.formats.unit import Sides
from adaptmt.data.language_id import probabilities, probability_of
from adaptmt.data.locales import closest, english_name, script
from adaptmt.data.normalising import normalised
from adaptmt.serving.server.dispatching import Dispatcher
from adaptmt.serving.server.limits import SHORT_CHARACTERS, RefusalError, refuse_unless
from adaptmt.serving.server.metrics import Metrics
from adaptmt.serving.server.parameters import Detection, Removal, Suggestion, Translation, listed
from adaptmt.serving.server.texts import Texts

READY_SECONDS = 5


class Endpoints:
    def __init__(self, sides: Sides, dispatcher: Dispatcher, why_read_only: str | None) -> None:
        self._sides, self._dispatcher, self._why_read_only = sides, dispatcher, why_read_only
        self.metrics = Metrics(dispatcher.requests)

    async def translate(self, request: Translation) -> dict[str, Any]:
        """Translate plain text, whose line breaks stay, or HTML."""
        is_automatic, given = request.source == "auto", listed(request.q)
        self._require_direction(self._sides.src if is_automatic else request.source, request.target)
        texts = Texts(given, self._sides, request.format == "html")
        is_short = sum(map(len, given)) <= SHORT_CHARACTERS
        segments = await _computed(texts.segments, is_short)
        found = await self._dispatcher.translate(segments, request.review)
        self.metrics.segments.inc(len(found))
        self.metrics.flagged.inc(sum(bool(each.flags) for each in found.values()))
        replies = await _computed(lambda: texts.replies(found), is_short)
        names = ["translatedText", *["flags", "match"] * request.review]
        reply = {name: [each[name] for each in replies] for name in names}
        if request.alternatives:
            reply["alternatives"] = [[] for _ in given]
        if is_automatic:
            src = self._sides.src
            detected = (_detected(src, probability_of(each, src)) for each in given)
            reply["detectedLanguage"] = await asyncio.to_thread(list, detected)
        return {k: x[0] for k, x in reply.items()} if isinstance(request.q, str) else reply

    async def languages(self) -> list[dict[str, Any]]:
        """List the two languages."""
        targets = {self._sides.src: [self._sides.tgt], self._sides.tgt: []}
        return [{"code": k, "name": english_name(k), "targets": x} for k, x in targets.items()]

    async def detect(self, request: Detection) -> list[dict[str, Any]]:
        """Tell the likeliest language of a text."""
        found = await asyncio.to_thread(probabilities, request.q)
        return [_detected(*max(found.items(), key=lambda each: each[1]))]

    async def suggest(self, request: Suggestion) -> dict[str, Any]:
        """Store post-edits. The reply comes once they are on the disk."""
        self._require_editable(request)
        sources = [normalised(each) for each in listed(request.q)]
        targets = [normalised(each, is_target=True) for each in listed(request.s)]
        is_paired = len(sources) == len(targets) and all(sources + targets)
        refuse_unless(is_paired, 400, "each q needs an s, and neither may be empty.")
        pairs = list(zip(sources, targets, strict=True))
        await self._dispatcher.edit(sum(map(len, sources + targets)), "add", pairs)
        return {"success": True}

    async def remove(self, request: Removal) -> dict[str, Any]:
        """Remove pairs from every datastore, and delete their text from the disk."""
        self._require_editable(request)
        sides = [each and normalised(each) for each in (request.q, request.s)]
        refuse_unless(any(sides) and "" not in sides, 400, "give q, s or both.")
        size = sum(len(each or "") for each in sides)
        return {"success": True, "removed": await self._dispatcher.edit(size, "remove", *sides)}

    async def health(self) -> dict[str, str]:
        """Answer as long as the gateway runs."""
        return {"status": "ok"}

    async def ready(self) -> dict[str, str]:
        """Answer 200 if a replica does, and 503 otherwise."""
        try:
            await asyncio.wait_for(self._dispatcher.call("ping"), READY_SECONDS)
        except TimeoutError:
            raise RefusalError(503, "no replica is ready.") from None
        return {"status": "ok"}

    def _require_editable(self, request: Suggestion | Removal) -> None:
        self._require_direction(request.source, request.target)
        refuse_unless(not self._why_read_only, 409, self._why_read_only or "")

    def _require_direction(self, source: str, target: str) -> None:
        src, tgt = self._sides.src, self._sides.tgt
        asked = (src, source), (tgt, target)
        refuse_unless(
            all(len(y) < 40 and closest(x, [y]) and script(x) == script(y) for x, y in asked),
            400,
            f"this server translates {src} to {tgt}, not {source:.40} to {target:.40}.",
        )


async def _computed[Result](work: Callable[[], Result], is_quick: bool) -> Result:
    """Parsing a large page on the event loop would hold up every other request."""
    return work() if is_quick else await asyncio.to_thread(work)


def _detected(language: str, probability: float) -> dict[str, Any]:
    return {"language": language, "confidence": round(100 * probability, 1)}
