"""Runs the experiments of docs/results.md, and writes their tables into it."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import cleaning
import continual
import contrastive
import datastores
import long_sentences
import markup
import monolingual
import tags
import terms
from adaptmt.report.tables import Table
from adaptmt.storage.files import write_lines
from workspace import Workspace

PAGE = Path(__file__).parents[1] / "docs/results.md"

EXPERIMENTS: dict[str, Callable[[Workspace], Table]] = {
    "five-domains": continual.five_domains,
    "contrastive-term": continual.contrastive_term,
    "contrastive-gradients": contrastive.measure,
    "few-pairs": lambda at: continual.two_domains(at, 100, 400),
    "many-pairs": lambda at: continual.two_domains(at, 4000),
    "demo": continual.demo,
    "decoder-only": continual.decoder_only,
    "lora": continual.lora,
    "datastores": datastores.five_datastores,
    "small-datastores": datastores.small_datastores,
    "large-datastore": datastores.large_datastore,
    "near-matches": datastores.edited_sources,
    "lambda-sweep": datastores.likelihood_search,
    "no-parallel-text": monolingual.no_parallel_text,
    "monolingual-halves": monolingual.halves,
    "bad-pairs": lambda at: cleaning.measure(at.data / "domains", at.model),
    "tags": lambda at: tags.measure(
        [at.data / "markup" / each for each in ("words", "eurlex", "help")], at.model
    ),
    "terms": lambda at: terms.measure(at.data / "terms/wmt25.jsonl", at.model),
    "long-sentences": lambda at: long_sentences.measure(at.data / "domains/law", at.model),
    "spans": lambda at: markup.measure(at.data / "domains", at.model, lines=100),
}


def write_table(name: str, at: Workspace, page: Path = PAGE) -> None:
    """The table replaces whatever stands between the comment that names it and an empty line."""
    kept = at.output / "tables" / f"{at.seeds}-seeds" / f"{name}.md"
    if not kept.exists():
        write_lines(kept, EXPERIMENTS[name](at).markdown().splitlines())
    made = kept.read_text("utf-8")
    text = re.sub(rf"(?<=<!-- {name} -->\n)(.+\n)*", lambda _: made, page.read_text("utf-8"))
    write_lines(page, text.splitlines())
    print(f"{name}\n{made}", flush=True)


def main(
    data: Annotated[Path, typer.Argument(exists=True, file_okay=False)],
    names: Annotated[list[str] | None, typer.Argument(help=", ".join(EXPERIMENTS))] = None,
    output: Path = Path("runs/results"),
    seeds: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    """Make the tables of NAMES, or all, from the folder DATA. Running it again continues it."""
    if unknown := set(names or ()) - EXPERIMENTS.keys():
        raise typer.BadParameter(f"there is no table {', '.join(sorted(unknown))}.")
    for name in names or EXPERIMENTS:
        write_table(name, Workspace(data, output, seeds))


if __name__ == "__main__":
    typer.run(main)
