"""Files that are easy to misread: tracked changes, drafts, codes, odd tables and bad units."""

import pytest

from adaptmt import AdaptmtError
from test_formats import read
from writers import jsonl, tmx, xliff_1, xliff_2, xlsx

GOOD = [("Ring the bell.", "L\u00e4uten Sie."), ("Wait here.", "Hier warten.")]


def xliff(unit, attributes=""):
    spaces = 'xmlns:sdl="sdl" xmlns:mq="MQXliff" xmlns:m="http://www.memsource.com/mxlf/2.0"'
    start = f'<xliff {spaces}><file source-language="en"><trans-unit {attributes}>'
    return {"xlf": f"{start}{unit}</trans-unit></file></xliff>"}


def trados(status):
    segment = '<mrk mtype="seg" mid="1">{}</mrk>'
    sides = f"<seg-source>{segment.format('a')}</seg-source><target>{segment.format('b')}</target>"
    return xliff(f'{sides}<sdl:seg-defs><sdl:seg id="1" {status}/></sdl:seg-defs>')


def stated(target="", unit=""):
    return xliff(f"<source>a</source><target {target}>b</target>", unit)


def version_2(state):
    return {"xlf": xliff_2([("a", "b")]).replace("<segment>", f"<segment {state}>")}


def memory(attributes="", status="Translated"):
    unit = f'<tu {attributes}><prop type="x-ConfirmationLevel">{status}</prop>'
    return {"tmx": tmx([("a", "b")]).replace("<tu>", unit)}


@pytest.mark.parametrize(
    ("draft", "finished"),
    [
        (stated('state="needs-review-translation"'), stated('state="translated"')),
        (
            stated('state-qualifier="mt-suggestion"'),
            stated('state="translated" state-qualifier="mt-suggestion"'),
        ),
        (
            stated('state="translated" state-qualifier="leveraged-mt"'),
            stated('state="final" state-qualifier="fuzzy-match"'),
        ),
        (stated("", 'approved="no"'), stated('state="new"', 'approved="yes"')),
        (
            stated("", 'mq:status="PreTranslated"'),
            stated('state="new"', 'mq:status="ManuallyConfirmed"'),
        ),
        (stated("", 'm:confirmed="0"'), stated("", 'm:confirmed="1"')),
        (trados('conf="RejectedSignOff"'), trados('conf="ApprovedSignOff"')),
        (trados('origin="nmt"'), trados('conf="Translated" origin="nmt"')),
        (version_2('state="initial"'), version_2("")),
        (
            version_2('state="translated" subState="x:mt"'),
            version_2('state="reviewed" subState="x:mt"'),
        ),
        (memory(status="Draft"), memory()),
        (memory('creationid="MT!"'), memory('creationid="MT!" changeid="ann"')),
        ({"csv": "en,de,Status\na,b,Not reviewed"}, {"csv": "en,de,Status\na,b,Reviewed"}),
        (
            {"xlsx": xlsx([("en", "de", "Approved"), ("a", "b", False)])},
            {"csv": "en,de,state\na,b,New York"},
        ),
        (
            {"jsonl": '{"en": "a", "de": "b", "fuzzy": true}'},
            {"jsonl": '{"en": "a", "de": "b", "fuzzy": 0}'},
        ),
    ],
)
def test_a_draft_is_counted_and_read_only_on_request(draft, finished, tmp_path, caplog):
    assert read(finished, tmp_path) == read(draft, tmp_path, drafts=True) == [("a", "b")]
    with pytest.raises(AdaptmtError, match="holds no pairs"):
        read(draft, tmp_path)
    assert "1 marked as unfinished" in caplog.text


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ('<mrk mtype="x-sdl-deleted">Pull</mrk><mrk mtype="x-sdl-added">Push</mrk> it', "Push it"),
        ('<mrk mtype="x-mq-tc" xmlns:mq="m" mq:tctype="del">Pull</mrk>Push', "Push"),
        ("<del>Pull</del><ins>Push</ins>", "Push"),
        (r"up<ph>\r\n</ph>Down<x ctype='x-tab'/>in<ph>&#10;</ph>out", "up Down in out"),
        ("<x id='START_B' equiv-text='&lt;b>'/> Go <x id='END_B' equiv-text='&lt;/b>'/>", "Go"),
        ("for <x id='1' equiv-text='{{ who }}'/>, at <ph id='2'>%d</ph>", "for {{ who }}, at %d"),
        ("""for <ph>&lt;mq:rxt displaytext="%s" val="%s" /></ph>""", "for %s"),
        ("<mrk mtype='protected'>Acme</mrk> in<x id='1'/>side", "Acme inside"),
        ("X&#x1E;ray\x0bmach&#31;ine&#1;", "X-ray machine"),
    ],
)
@pytest.mark.parametrize("write", [tmx, xliff_1, xliff_2])
def test_inline_codes_leave_the_words_that_were_meant(marked, expected, write, tmp_path):
    files = {"tmx" if write is tmx else "xlf": write([(marked, marked)], mark=str)}
    assert read(files, tmp_path) == [(expected, expected)]


def test_a_variable_without_a_name_gets_the_same_number_on_both_sides(tmp_path):
    pair = 'Move <x id="a"/> to <x id="b"/>.', '<x id="b"/>-Ziel f\u00fcr <x id="a"/>.'
    found = read({"xlf": xliff_1([pair], mark=str)}, tmp_path)
    assert found == [("Move {1} to {2}.", "{2}-Ziel f\u00fcr {1}.")]


def test_a_reference_to_a_control_character_may_lie_across_two_blocks(tmp_path, monkeypatch):
    for size in range(60, 66):
        monkeypatch.setattr("adaptmt.data.user_file.BLOCK_BYTES", size)
        assert len(read({"tmx": tmx([("a&#x1E;" * 40, "b")], mark=str)}, tmp_path)) == 1


@pytest.mark.parametrize(
    "files",
    [
        {"tsv": 'en\tde\n"Ring\nthe bell."\tL\u00e4uten Sie.\nWait here.\t"Hier\nwarten."\n'},
        {"csv": "German wording,English wording\n" + "".join(f"{y},{x}\n" for x, y in GOOD)},
        {
            "csv": "src,tgt,Source language,Target language\n{},{},en-GB,German\n".format(*GOOD[0])
            + "{1},{0},de,en\nYes,Oui,en,fr\n".format(*GOOD[1])
        },
        {
            "jsonl": jsonl(
                {"source": x, "target": y, "tgt_lang": z}
                for (x, y), z in zip([*GOOD, ("Yes", "Oui")], ["de", "de", "fr"], strict=True)
            )
        },
        {
            "po": '#no space\nmsgctxt "a" # beside\nmsgid "{}"\n# inside\nmsgstr "{}"\n'.format(
                *GOOD[0]
            )
            + '#\tby a tab\nmsgid"{}" msgstr ""\n"{}"#~x'.format(*GOOD[1])
        },
        {
            "tsv": "en\tde\n{}\t{}\na\tb\tc\n{}\t{}\n".format(*GOOD[0], *GOOD[1]).replace(
                "ll", "l\x07l"
            )
        },
        {"jsonl": jsonl([dict(zip(("en", "de"), x, strict=True)) for x in (("\0", "a"), *GOOD)])},
    ],
    ids=[
        "lines in cells",
        "turned",
        "languages by row",
        "by record",
        "comments",
        "a wide row",
        "a NUL",
    ],
)
def test_an_odd_file_gives_its_sound_pairs(files, tmp_path):
    assert read(files, tmp_path) == GOOD


def test_a_bad_unit_is_named_and_counted(tmp_path, caplog):
    read({"csv": "en,de\na,b\nYes, do,Ja\nc,d\n"}, tmp_path)
    assert "line 3: has 3 cells" in caplog.text and "1 that cannot be read" in caplog.text


@pytest.mark.parametrize(
    "files",
    [
        {"csv": "Key,Value\nbell,Die Glocke\n"},
        {"tsv": "menu.ring\tL\u00e4uten\nmenu.wait\tWarten\n"},
        {"csv": "source,target\n101,L\u00e4uten\n102,Warten\n"},
        {"xlf": xliff_1([("menuRing", "L\u00e4uten"), ("menuWait", "Warten")])},
        {"po": 'msgid "MENU_RING"\nmsgstr "Klingeln"\nmsgid "MENU_WAIT"\nmsgstr "Warten"'},
    ],
)
def test_identifiers_are_not_taken_for_a_language(files, tmp_path):
    with pytest.raises(AdaptmtError, match=r"line \d: .*identifiers.* no text"):
        read(files, tmp_path)


@pytest.mark.parametrize(
    ("rule", "forms", "expected"),
    [
        ("nplurals=1; plural=0;", "a", [("many", "a")]),
        ("nplurals=3; plural=n==0 ? 0 : n==1 ? 1 : 2;", "abc", [("one", "b"), ("many", "c")]),
    ],
)
def test_a_plural_form_is_paired_by_the_catalogues_rule(rule, forms, expected, tmp_path):
    text = f'msgid ""\nmsgstr "Plural-Forms: {rule}\\n"\nmsgid "one"\nmsgid_plural "many"\n'
    text += "".join(f'msgstr[{number}] "{each}"\n' for number, each in enumerate(forms))
    assert read({"po": text}, tmp_path) == expected
