"""What is particular to each format, through the real pipeline and a word-for-word model."""

import io
import json
import re
import shutil
import subprocess

import openpyxl
import pytest
from babel.messages.pofile import read_po

import adaptmt
import writers
from documents import docx, paragraph, part_of, run, translated

POT = r"""# Door texts
msgid ""
msgstr ""
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#. For translators
#: door.c:7
#, c-format
msgid "one door"
msgid_plural "%d doors in %<PRIu64>"
msgstr[0] ""
msgstr[1] ""

#| msgid "old"
msgctxt "menu"
msgid "\n  open the \"door\"\tnow\n"
msgstr ""

#~ msgid "gone"
#~ msgstr "weg"
"""


@pytest.mark.parametrize(
    ("tgt", "forms", "shown"),
    [("de", 2, []), ("ja", 1, []), ("ru", 3, ["21", "2", "5"]), ("ar", 6, ["2", "3", "11", "100"])],
)
def test_po_gets_its_languages_plural_forms(tgt, forms, shown, tmp_path):
    found = translated(tmp_path, "pot", POT, tgt=tgt, seen=(seen := []))
    catalogue = read_po(io.BytesIO(found.encode()))
    assert (str(catalogue.locale), catalogue.num_plurals) == (tgt, forms)
    strings = catalogue["one door"].string
    assert len(strings) == forms and strings[-1] == "%d T\u00fcren in %<PRIu64>"
    assert ("one T\u00fcr" in strings) == (tgt in ("de", "ar"))
    assert set(re.findall("\ufdd4(\\d+)", " ".join(seen))) == set(shown)
    if shutil.which("msgfmt"):
        subprocess.run(
            ["msgfmt", "-c", "-f", "-o", "-", tmp_path / "out.pot"], check=True, capture_output=True
        )


def test_po_keeps_comments_flags_and_layout_and_marks_new_entries(tmp_path):
    found = translated(tmp_path, "pot", POT)
    assert "#. For translators\n#: door.c:7\n#, fuzzy, c-format\n" in found
    assert found.endswith(
        '#, fuzzy\n#| msgid "old"\nmsgctxt "menu"\nmsgid "\\n  open the \\"door\\"\\tnow\\n"\n'
        'msgstr ""\n"\\n"\n"  \u00f6ffne die \\"T\u00fcr\\"\\tjetzt\\n"\n'
        '\n#~ msgid "gone"\n#~ msgstr "weg"\n'
    )


def test_po_becomes_utf_8_if_its_charset_cannot_hold_the_translation(tmp_path):
    original = writers.po([("caf\u00e9", "")], "de", "iso-8859-1").encode("latin-1")
    assert b"charset=iso-8859-1" in translated(tmp_path, "po", original, str)
    found = translated(tmp_path, "po", original, lambda _: "\u4f60")
    assert read_po(io.BytesIO(found)).get("caf\u00e9", "0").string == "\u4f60"


def xliff(units, spaces=""):
    file = f'<file source-language="en"><body>\n{units}</body></file>'
    return f'<xliff version="1.2"{spaces}>{file}</xliff>'


STATE = ' state="needs-review-translation" state-qualifier="mt-suggestion"'
SEGMENTED = '<mrk mtype="seg" mid="1">{}</mrk> <mrk mtype="seg" mid="2">{}</mrk>'
TRADOS = ' xmlns:sdl="http://sdl.com/FileTypes/SdlXliff/1.0"'
# Each unit, and the same when it has been translated.
UNITS = {
    "codes": (
        "<trans-unit>\n  <source>paint <x id='1'/> &amp; <g id='2'>the door</g> now"
        "</source>{}</trans-unit>",
        f"\n  <target{STATE}>jetzt streiche <x id='1'/> &amp; <g id='2'>die T\u00fcr</g></target>",
    ),
    "native codes": (
        "<trans-unit><source>see <bpt id='1'>&lt;b></bpt>it<ept id='1'>&lt;/b></ept> "
        "<ph>%s</ph></source>{}<note/></trans-unit>",
        f"<target{STATE}>siehe <bpt id='1'>&lt;b></bpt>es<ept id='1'>&lt;/b></ept> "
        "<ph>%s</ph></target>",
    ),
    "protected": (
        "<trans-unit><source>the <mrk mtype='protected'>door</mrk></source>{}</trans-unit>",
        f"<target{STATE}>die <mrk mtype='protected'>door</mrk></target>",
    ),
    "segments": (
        f"<trans-unit><source/><seg-source>{SEGMENTED.format('door', 'wall')}</seg-source>"
        "{}</trans-unit>",
        f"<target{STATE}>{SEGMENTED.format('T\u00fcr', 'Wand')}</target>",
    ),
}


@pytest.mark.parametrize("name", UNITS)
def test_xliff_gets_a_target_with_the_sources_codes(name, tmp_path):
    unit, target = UNITS[name]
    expected = xliff(unit.format(target)).replace('"en"', '"en" target-language="de"')
    assert translated(tmp_path, "xlf", xliff(unit.format(""))) == expected


def test_xliff_that_is_locked_or_finished_stays(tmp_path):
    original = xliff(
        '<group translate="no"><trans-unit><source>door</source></trans-unit></group>'
        '<trans-unit mq:locked="locked"><source>door</source><target/></trans-unit>'
        '<trans-unit><source>door</source><target state="final">door</target></trans-unit>',
        ' xmlns:mq="MQXliff"',
    )
    assert translated(tmp_path, "mqxliff", original) == original


def test_trados_and_memoq_get_their_own_statuses(tmp_path):
    def trados(first, status):
        segments = f"<seg-source>{SEGMENTED.format('door&#x1E;', 'wall')}</seg-source>"
        target = f'<target><mrk mtype="seg" mid="1"{first} <mrk mtype="seg" mid="2"/></target>'
        statuses = f'<sdl:seg id="1"{status}/><sdl:seg id="2" locked="true"/>'
        return f"<trans-unit><source/>{segments}{target}<sdl:seg-defs>{statuses}</sdl:seg-defs>"

    found = translated(tmp_path, "sdlxliff", xliff(trados("/>", "") + "</trans-unit>", TRADOS))
    assert trados(">T\u00fcr-</mrk>", ' conf="Draft" origin="mt" origin-system="adaptmt"') in found
    unit = '<trans-unit mq:status="NotStarted"><source>door</source><target></target></trans-unit>'
    found = translated(tmp_path, "mqxliff", xliff(unit, ' xmlns:mq="MQXliff"'))
    assert '"MachineTranslated"' in found and ">T\u00fcr</target>" in found


def test_xliff_2_is_marked_as_machine_translated(tmp_path):
    source = '<source>the <pc id="1">door</pc> <ph id="2" disp="{{name}}"/></source>'
    found = translated(
        tmp_path, "xlf", f'<xliff srcLang="en"><unit><segment>{source}</segment></unit></xliff>'
    )
    target = source.replace("source", "target").replace("the", "die").replace("door", "T\u00fcr")
    assert (
        f'trgLang="de"><unit><segment state="initial" subState="adaptmt:mt">{source}{target}'
        in found
    )


def test_json_keeps_keys_types_and_notes_and_gains_plural_forms(tmp_path):
    strings = {"@@locale": "en", "door": ["door", 1.5, None], "@door": {"description": "door"}}
    strings |= {"n": {"a_one": "{{count}} door", "a_other": "{{count}} doors"}}
    strings |= {"icu": "{n, plural, one {# file} other {# files}}"}
    found = translated(tmp_path, "arb", json.dumps(strings, indent=2), tgt="pl")
    plurals = {f"a_{each}": "{{count}} T\u00fcren" for each in ("few", "many", "other")}
    strings |= {
        "@@locale": "pl",
        "door": ["T\u00fcr", 1.5, None],
        "n": {"a_one": "{{count}} T\u00fcr"} | plurals,
    }
    strings["icu"] = "{n, plural, one {# Datei} few {# Dateien} many {# Dateien} other {# Dateien}}"
    assert found == json.dumps(strings, indent=2, ensure_ascii=False)


def test_a_browser_extensions_notes_are_not_translated(tmp_path):
    original = '{"a": {"message": "wall", "description": "wall"}}'
    assert translated(tmp_path, "json", original) == original.replace("wall", "Wand", 1)


def test_android_strings_keep_their_escapes_and_gain_quantities(tmp_path):
    def resources(wall, walls, more=""):
        return rf"""<resources xmlns:xliff="urn:oasis:names:tc:xliff:document:1.2">
  <string name="a" translatable="false">wall</string><string name="b">@string/wall</string>
  <string name="c">\@a\'s <b>{wall}</b>\n<xliff:g id="x">wall</xliff:g></string>
  <string name="d"><![CDATA[<i>{wall}</i>]]></string>
  <string-array name="e"><item>{wall}</item></string-array>
  <plurals name="f">
    <item quantity="one">%d {wall}</item>{more}
    <item quantity="other">%d {walls}</item>
  </plurals>
</resources>"""

    added = "".join(f'\n    <item quantity="{x}">%d Dateien</item>' for x in ("few", "many"))
    found = translated(tmp_path, "xml", resources("wall", "files"), tgt="pl")
    assert found == resources("Wand", "Dateien", added)


def test_a_sentence_across_cues_is_translated_as_one(tmp_path):
    cues = "1\n00:00:01,000 --> 00:00:02,000\n{}\n\n2\n00:00:02,100 --> 00:00:03,000\n{}\n\n"
    cues += "3\n00:00:04,000 --> 00:00:05,000\n{}\n"
    said = (
        "<i>paint the red wall,</i>",
        "<i>and close\nthe door now.</i>",
        "- The wall?\n- The door.",
    )
    found = translated(tmp_path, "srt", cues.format(*said), seen=(seen := []))
    assert seen == ["The wall?", "The door.", "<i>paint the red wall, and close the door now.</i>"]
    first, second = (
        "<i>jetzt streiche die rote Wand,</i>",
        "<i>und schlie\u00dfe\ndie T\u00fcr.</i>",
    )
    assert found == cues.format(first, second, "- Die Wand?\n- Die T\u00fcr.")


def test_webvtt_keeps_its_notes_settings_and_voices(tmp_path):
    text = "WEBVTT\n\nNOTE wall\n\nwall\n00:01.000 --> 00:02.000 line:0\n<v wall>{} &amp; {}\n"
    assert translated(tmp_path, "vtt", text.format("wall", "wall")) == text.format("Wand", "Wand")


PAGE = """<!DOCTYPE html><html lang={0}><head><title>{1}</title><meta name=keywords content="{1}">
<meta name="wall" content="wall"><style>wall {{}}</style><script>wall("<p>wall")</script></head>
<nav><a href=wall>{1}</a> | <a href='wall' title='{1}'>{1}</a></nav><!-- wall -->
<p>
  {2} &copy; &lt; 2 <img alt="{1}" src=wall> <code><b>wall</b></code>
<p translate=no>wall<p>{1}<br>A<pre>wall</pre><input type=submit value="{1}"><input value=wall>
"""


def test_html_changes_only_text_and_the_attributes_that_people_read(tmp_path):
    original = PAGE.format('"en-GB"', "wall", "<b>paint the\n  wall</b> <i>now</i>")
    expected = PAGE.format('"de"', "Wand", "<i>jetzt</i> <b>streiche die Wand</b>")
    assert translated(tmp_path, "html", original) == expected


MARKDOWN = """---
title: wall
---
# {0} {{#wall}} #

> - [x] {1} `wall` <https://wall.example>
> - [{0}](wall "wall")[^wall]  
>   A\\* ![{0}](wall.png)
>
> {2}

```wall
wall
```

| {0} | `a\\|b` {0} |
|---|---|

<p align=center>{0}</p>

[wall]: wall
"""  # noqa: W291


def test_markdown_keeps_code_links_and_front_matter(tmp_path):
    original = MARKDOWN.format("wall", "**paint the** _wall_ now", "the\n> [wall].\n> The wall")
    expected = MARKDOWN.format(
        "Wand", "jetzt **streiche die** _Wand_", "die [Wand][wall].\n> Die Wand"
    )
    assert translated(tmp_path, "md", original) == expected


@pytest.mark.parametrize(
    ("translation", "expected"),
    [
        ("1. <g1>Mai</g1>", "1\\. _Mai_"),
        ("\u4f60<g1>\u597d</g1>\u5417", "\u4f60*\u597d*\u5417"),
        ("\u4f60<g1>\u597d\u3002</g1>\u5417", "\u4f60<em>\u597d\u3002</em>\u5417"),
        ("*a* <g1>b</g1> <c>", "\\*a\\* _b_ \\<c>"),
    ],
)
def test_a_translation_adds_no_markdown_of_its_own(translation, expected, tmp_path):
    assert translated(tmp_path, "md", "on _May_ 1", lambda _: translation) == expected


def runs_of(part):
    def described(each):
        names = [x.tag.rpartition("}")[2] for x in (each.getparent(), *each.iterdescendants())]
        return " ".join(x for x in names if x not in ("p", "rPr", "t")), "".join(each.itertext())

    return [described(each) for each in part.iter("{*}r")]


def test_docx_runs_keep_their_formatting_on_their_words(tmp_path):
    def mark(kind):
        return run(f'<w:fldChar w:fldCharType="{kind}"/>')

    field = (
        mark("begin"),
        run("<w:instrText>REF wall</w:instrText>"),
        mark("separate"),
        "wall",
        mark("end"),
    )
    link, note = (
        f"<w:hyperlink>{run('wall', 'u')}</w:hyperlink>",
        run('<w:footnoteReference w:id="1"/>'),
    )
    body = paragraph(
        "paint t",
        "<w:proofErr/>",
        run("he ", "noProof"),
        link,
        note,
        " in ",
        *field,
        " ",
        run("now", "b"),
    )
    body += f"<w:tbl><w:tr><w:tc>{paragraph('door', run('<w:tab/>'), 'file')}</w:tc></w:tr></w:tbl>"
    body += paragraph(f"<w:del>{run('<w:delText>wall</w:delText>')}</w:del>", "the file")
    parts = {
        "header": paragraph("wall"),
        "footnotes": f"<w:footnote>{paragraph('wall')}</w:footnote>",
    }
    found = translated(tmp_path, "docx", docx(body, **parts))
    assert runs_of(part_of(found)) == [
        *[
            ("b", "jetzt"),
            ("", " streiche die "),
            ("hyperlink u", "Wand"),
            ("footnoteReference", ""),
        ],
        *[("", " in "), ("fldChar", ""), ("instrText", "REF wall"), ("fldChar", ""), ("", "wall")],
        *[("fldChar", ""), ("", "T\u00fcr"), ("tab", ""), ("", "Datei")],
        *[("del delText", "wall"), ("", "die Datei")],
    ]
    assert [runs_of(part_of(found, f"word/{x}.xml")) for x in parts] == [[("", "Wand")]] * 2


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        (
            'T\nID;English;German;Locked\n1;"wall";;\n2;wall;;yes\n3;wall;x\n4;wall',
            'T\nID;English;German;Locked\n1;"wall";"Wand";\n2;wall;;yes\n3;wall;x\n4;wall;Wand',
        ),
        (
            'key,en\r\na,"wall\r\nThe wall"\r\nb,\r\n',
            'key,en,de\r\na,"wall\r\nThe wall","Wand\nDie Wand"\r\nb,,\r\n',
        ),
        ("en;de\nwall;\n", "en;de\nwall;Wand\n"),
        ("en;note\nwall;a, b\n", "en;note;de\nwall;a, b;Wand\n"),
        ("=wall,\n- wall,\n", "=wall,'=Wand\n- wall,'- Wand\n"),
        (
            "source,target,locale\nwall,,fr\nwall,,de\n",
            "source,target,locale\nwall,,fr\nwall,Wand,de\n",
        ),
    ],
    ids=["among others", "a new column", "semicolons", "both", "no formula", "other languages"],
)
def test_a_tables_target_column_is_filled(original, expected, tmp_path):
    assert translated(tmp_path, "csv", original) == expected


def test_the_guard_against_formulas_is_not_learnt(tmp_path):
    translated(tmp_path, "csv", "en,de\n- wall,\n")
    assert list(adaptmt.read_pairs(tmp_path / "out.csv", "en", "de")) == [("- wall", "- Wand")]


def test_a_workbook_keeps_all_else_and_gets_no_formula(tmp_path):
    sheet, saved = (book := openpyxl.Workbook()).active, io.BytesIO()
    sheet["C3"], sheet["C4"], sheet["C5"], sheet["D5"], sheet["C6"] = (
        "en",
        "=wall",
        "wall",
        "=1+1",
        7,
    )
    sheet["C4"].data_type, sheet["C4"].font, sheet["D3"] = "s", openpyxl.styles.Font(b=True), "de"
    book.create_sheet().append(["English"]), book.worksheets[1].append(["wall"]), book.save(saved)
    found = translated(tmp_path, "xlsx", saved.getvalue())
    first, second = openpyxl.load_workbook(io.BytesIO(found)).worksheets
    cells = [(x.value, x.data_type, x.font.b) for x in first["D"][3:]]
    assert cells == [("=Wand", "s", True), ("=1+1", "f", False), (None, "n", False)]
    assert list(second.values) == [("English", "de"), ("wall", "Wand")]


def test_elements_that_need_no_end_tag_do_not_nest(tmp_path):
    page = "<dl>" + "<dt>wall<dd translate=no>wall" * 600 + "</dl>"
    assert translated(tmp_path, "html", page) == page.replace("<dt>wall", "<dt>Wand")


def test_directives_keep_their_order_beside_one_that_only_c_has(tmp_path):
    entry = '#, {}c-format\nmsgid "%s door %zu%% %m"\nmsgstr "{}"\n'
    found = translated(tmp_path, "po", entry.format("", ""))
    assert found.endswith(entry.format("fuzzy, ", "%s T\u00fcr %zu%% %m"))
