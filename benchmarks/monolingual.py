"""The experiments on datastores of monolingual text."""

from adaptmt.data.lines import lines_of
from adaptmt.data.user_file import UserFile
from adaptmt.report.tables import Table
from adaptmt.storage.files import copy_file, write_lines
from tables import table
from workspace import LANGUAGES, Workspace

DOMAINS = ["medical", "it"]
METHODS = ["base", "copy-knn", "uda-knn", "bt-knn", "parallel-knn", "iter-knn"]
VARIANTS = {
    "no-accumulation": {"method": "iter-knn", "knn.accumulate": False},
    "no-refinement": {"method": "iter-knn", "knn.refine": False},
    "gate": {"method": "iter-knn", "knn.gate": True},
}


def halves(at: Workspace) -> Table:
    """Run the paper's Tables 1 and 2, with its fixed lambda but with two rounds."""
    general = at.output / "samples/general"  # without test pairs, which every system would score
    for each in LANGUAGES:
        copy_file(at.data / f"general/train.{each}", general / f"train.{each}")
    keys = {"domains": DOMAINS, "general": general, "methods": METHODS, "variants": VARIANTS}
    fixed = {"knn.gate": False, "knn.rounds": 2, "knn.patience": None}
    job = at.retrieve("monolingual", {**keys, **fixed})
    return table(["Test BLEU", *DOMAINS], job.marked_rows(DOMAINS))


def no_parallel_text(at: Workspace) -> Table:
    """The domain has test pairs, and else only the second half of its training targets."""
    original, domain = at.data / "domains/medical", at.output / "samples/monolingual/medical"
    for each in LANGUAGES:
        copy_file(original / f"test.{each}", domain / f"test.{each}")
    targets = list(lines_of(UserFile(original / f"train.{LANGUAGES[1]}")))
    write_lines(domain / f"unlabelled.{LANGUAGES[1]}", half := targets[len(targets) // 2 :])
    job = at.retrieve("monolingual", {"data": domain.parent, "knn.rounds": 1})
    return table(
        [f"From {len(half):,} German lines", "test BLEU on medical"],
        job.marked_rows(["medical"]),
    )
