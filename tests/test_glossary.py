"""Glossaries: their files, finding and using their terms, and their way through the product."""

import json
import re

import pytest
import torch

import adaptmt
import in_process
import shell
import stores
from adaptmt.data.glossary_file import read_glossary
from adaptmt.translation.glossary import Glossary
from tiny_models import PAIRS
from word_for_word import WordForWord, translated

TERMS = [("door", "Pforte"), ("door", "Tor"), ("Red Wall", "Red Wall")]
FILES = {
    "terms.tsv": "".join(f"{x}\t{y}\n" for x, y in TERMS),
    "terms.csv": "Note;German term;English term\n" + "".join(f"-;{y};{x}\n" for x, y in TERMS),
    "named.csv": "term,translation\n" + "".join(f"{x},{y}\n" for x, y in TERMS),
    "old.tbx": """<martif type="TBX"><text><body>
<termEntry><langSet xml:lang="en-US"><tig><term>door</term></tig></langSet><langSet xml:lang="de">
<tig><term>Luke</term><termNote type="administrativeStatus">deprecatedTerm-admn-sts</termNote></tig>
<ntig><termGrp><term>Tor</term></termGrp></ntig>
<tig><term>Pforte</term><termNote type="normativeAuthorization">preferredTerm</termNote></tig>
</langSet><langSet xml:lang="fr"><tig><term>porte</term></tig></langSet></termEntry>
<termEntry><descrip type="Translation needed">No</descrip>
<langSet xml:lang="en-US"><tig><term>Red Wall</term></tig></langSet></termEntry>
</body></text></martif>""",
    "new.tbx": """<tbx xmlns="urn:iso:std:iso:30042:ed-2" xmlns:min="urn:min"><text><body>
<conceptEntry><langSec xml:lang="de"><termSec><term>Pforte</term></termSec><termSec><term>Tor</term>
</termSec><termSec><term>Luke</term><min:administrativeStatus>supersededTerm-admn-sts
</min:administrativeStatus></termSec></langSec>
<langSec xml:lang="en"><termSec><term>door</term></termSec></langSec></conceptEntry>
<conceptEntry><langSec xml:lang="en"><termSec><term>Red Wall</term></termSec></langSec>
<langSec xml:lang="de"><termSec><term>Red Wall</term></termSec></langSec></conceptEntry>
</body></text></tbx>""",
}


def written(folder, name, text):
    (folder / name).write_text(text, "utf-8", "surrogateescape")
    return folder / name


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_terms(name, tmp_path):
    assert list(read_glossary(written(tmp_path, name, FILES[name]), "en", "de")) == TERMS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "door\tTor", "a.txt: a glossary's name ends in one of tsv"),
        ("a.tsv", f"door\tTor\n{'a' * 301}\tb", "a.tsv, line 2: a term has at most 300"),
        (
            "a.tbx",
            FILES["new.tbx"].replace('"de"', '"fr"'),
            "no pairs of en and de. It has: fr, en",
        ),
        ("a.tbx", "<tbx>\n<a></tbx>", "a.tbx, line 2: not valid XML"),
        ("a.csv", "en,de\ndoor,T\udcfcr", r"a.csv, line 2: not UTF-8 .*. Save it as UTF-8.$"),
        ("a.csv", "en,de\n", "a.csv holds no terms of en and de"),
    ],
)
def test_a_bad_glossary_is_refused_with_its_cause(name, text, message, tmp_path):
    with pytest.raises(adaptmt.AdaptmtError, match=message):
        read_glossary(written(tmp_path, name, text), "en", "de")


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("A CAT, two cats, a category and a bobcat", ["CAT", "cats"]),
        ("cat food bowl rim, cat-food", ["food bowl rim", "cat", "cat-food"]),
        ("Policies for {cat} at www.cat.org, cat %s food", ["Policies", "cat"]),
        ("Is it IT, or an api?", ["IT", "api"]),
        ("C++ and C", ["C++"]),
    ],
)
def test_terms_are_whole_words_in_any_case_and_the_longest_wins(text, found):
    sources = "cat", "cat food", "food bowl rim", "policy", "IT", "API", "C++"
    terms = Glossary([(each, "x") for each in sources], "en", "de").find(text, "it".__eq__)
    assert sorted(text[x.start : x.end] for x in terms) == sorted(found)


@pytest.mark.parametrize(
    ("language", "target", "uses", "does_not"),
    [
        ("de", "rote Pforte", "der roten Pforten", "rote große Pforte"),
        ("de", "Pforte", "Gartenpforte", "Porte"),
        ("de", "Ort", "des Ortes", "Wort"),
        ("de", "auswählen", "Wählen Sie es aus", "Wählen Sie es"),
        ("fr", "table d'hôte", "les tables d\u2019hôte", "étable d'hôte"),
        ("ro", "fereastră", "fereastra", "ferea"),
        ("zh", "窗口", "打开窗口吧", "打开窗户"),
    ],
)
def test_a_target_term_may_be_inflected(language, target, uses, does_not):
    glossary = Glossary([("term", target)], "en", language)
    (term,) = glossary.find("term", bool)
    assert (glossary.uses(term, uses), glossary.uses(term, does_not)) == (1, 0)


def with_terms(terms, translate=translated):
    model = WordForWord(translate)
    model.pipeline.glossary = Glossary(terms, "en", "de")
    return model


@pytest.mark.parametrize(
    ("line", "seen", "expected"),
    [
        ("The file", ["The file"], "Die Datei"),
        (
            "Open the <b>door</b> now",
            ["Open the door now", "Open the Pforte now"],
            "Jetzt öffne die <b>Pforte</b>",
        ),
        ("See red wall now", ["See red wall now", "See X1 now"], "Jetzt siehe Red Wall"),
        ("The exit", ["The exit", "The Open", "The X1"], "Die Open"),
        ("THE DOOR", ["The door", "The Pforte"], "DIE PFORTE"),
    ],
)
def test_a_term_is_written_into_the_source_and_then_masked_as_far_as_needed(line, seen, expected):
    model = with_terms([*TERMS, ("file", "Datei"), ("exit", "Open")])
    found = model.render(line)
    assert (found.text, model.seen) == (expected, seen)
    assert found.counts["terms"] == found.counts["terms_used"] == 1


def test_a_term_that_cannot_be_used_is_flagged_and_spoils_nothing():
    found = with_terms(TERMS, lambda _: "Die Tür").render("The door")
    assert (found.text, found.flags(3)) == ("Die Tür", [(3, "term", '"door" should be "Pforte"')])


def test_a_forced_plural_gets_the_likeliest_ending(monkeypatch):
    def liking_n(_, examples):
        return [torch.tensor([x == "Die Pforten"]) for x in examples]

    model = with_terms(TERMS)
    model.tokenizer.encode_pairs = lambda pairs: dict(enumerate(target for _, target in pairs))
    monkeypatch.setattr("adaptmt.translation.terms.log_likelihoods", liking_n)
    assert model.render("The doors").text == "Die Pforten" and model.seen[1] == "The Pfortes"


def test_a_romance_plural_is_marked_on_the_noun_and_its_adjective():
    model = WordForWord()
    model.pipeline.glossary = Glossary([("door", "porte vitrée de garage")], "en", "fr")
    assert model.render("The doors").text == "Die portes vitrées de garage"


def test_a_glossary_wins_over_an_exact_match_and_travels_with_an_export(t5, model_folder, tmp_path):
    (source, _), other = PAIRS[:2]
    word = max(set(source.strip(".").split()) - set(other[0].strip(".").split()), key=len)
    stores.build(t5, PAIRS[:8], tmp_path / "store", stores.TRUSTING, real=True)
    glossary = written(tmp_path, "terms.tsv", f"{word}\tQuark\n")
    options = {"glossary": glossary, "max_length_ratio": 1.5}
    loaded = adaptmt.load(model_folder("t5"), "en", "de", [tmp_path / "store"], **options)
    first, second = loaded.review([source, other[0]])
    assert second == (other[1], [])
    assert ("Quark" in first.text) != any(each.kind == "term" for each in first.flags)

    adaptmt.export(loaded, tmp_path / "export")
    glossary.write_text(f"{word.upper()}\tKäse\n", encoding="utf-8")
    assert adaptmt.load(tmp_path / "export").package.terms == ((word, "Quark"),)
    assert adaptmt.load(tmp_path / "export", glossary=glossary).package.terms == (
        (word.upper(), "Käse"),
    )
    lines = written(tmp_path, "lines.en", f"\n{source}\n")
    files = "-i", lines, "-o", tmp_path / "rows"
    shell.command("translate", "--model", tmp_path / "export", "--explain", *files)
    row = json.loads((tmp_path / "rows").read_text().splitlines()[1])
    assert row["tgt"] == first.text
    assert row["flags"] == [each._replace(line=2)._asdict() for each in first.flags]


def test_a_job_counts_its_terms_and_its_output_keeps_the_glossary(model_folder, tmp_path):
    glossary = written(tmp_path, "terms.tsv", "the\tdie\nand\tund\n")
    keys = f"model={model_folder('t5')}", "methods=[base]", "domains=[recipes]"
    run = in_process.run(*keys, f"glossary={glossary}", f"output={tmp_path / 'out'}")
    glossary.unlink()
    (row,) = run.rows
    sources, outputs = ((run.output / row[x]).read_text() for x in ("sources", "hypotheses"))
    assert row["terms"] == len(re.findall(r"(?i)\b(?:the|and)\b", sources)) > 0
    assert 0 < row["terms_used"] <= len(re.findall(r"(?i)\b(?:die|und)", outputs))
    assert adaptmt.load(run.output).translate(sources.splitlines()) == outputs.splitlines()
