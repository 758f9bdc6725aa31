"""Building a datastore, and decoding with it, beside transformers with FAISS."""

from pathlib import Path

import typer

from adaptmt.decoding.settings import DecodeSettings
from adaptmt.evaluation.scores import score
from adaptmt.retrieval.gate_fitting import GateSettings
from domains import domains_in
from harness import Side, Tally, compare
from ours import Ours
from peers.hooked import HookedGenerate

CALIBRATION_PAIRS = 50


def main(
    data: Path,
    model: str = "google-t5/t5-small",
    src: str = "en",
    tgt: str = "de",
    lines: int | None = None,
    pairs: int | None = None,
) -> None:
    """For each domain in DATA, store its first PAIRS and translate its first LINES of test."""
    settings, keys, sentences = DecodeSettings(), 0, 0
    theirs, ours, gating = map(Tally, ("transformers, then IVF-PQ", "adaptmt", "and with its gate"))
    hooked, retrieving, plain = map(Tally, ("generate with a hook", "adaptmt", "no retrieval"))
    with Side(HookedGenerate, model, src, tgt) as peer, Side(Ours, model, src, tgt, settings) as us:
        for domain in domains_in(data, src, tgt):
            stored, test = list(domain.train.head(pairs)), domain.test.head(lines)
            dev = list(domain.dev.head(GateSettings.dev_limit))
            peer.call(theirs, "build", stored)
            peer.call(None, "calibrate", dev[:CALIBRATION_PAIRS])
            keys += us.call(ours, "build", stored)
            us.call(gating, "fit_gate", dev)
            turns = (
                (hooked, peer, "translate"),
                (retrieving, us, "retrieve"),
                (plain, us, "translate"),
            )
            for tally, side, method in turns:
                outputs = side.call(tally, method, test.sources.lines, settings)
                tally.bleu.append(score(outputs, test.targets.lines, tgt)["bleu"])
            sentences += len(test)
    gating.seconds += ours.seconds
    gating.peak_bytes = max(gating.peak_bytes, ours.peak_bytes)
    compare("Building", keys, "keys", [theirs, ours, gating])
    compare("Decoding with retrieval", sentences, "sentences", [hooked, retrieving])
    compare("The cost of retrieval", sentences, "sentences", [plain, retrieving])


if __name__ == "__main__":
    typer.run(main)
