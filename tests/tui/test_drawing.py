import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from depute.tui import ink
from depute.tui.markdown import markdown

BITS = [
    "# ",
    "- ",
    "1. ",
    "> ",
    "```",
    "```py\n",
    "~~~",
    "\n",
    "\n\n",
    "  ",
    "\t",
    "| a |",
    "|---|",
]
BITS += ["**", "`", "[a](b)", "![a](b)", "<b>", "&#x202e;", "\x1b[2J", "漢字", "👩‍👧", "word "]
TEXTS = st.lists(st.sampled_from(BITS), max_size=30).map("".join)


@given(TEXTS, st.integers(12, 100))
def test_any_text_is_drawn_without_control_characters(text, width):
    exact = [*ink.prose(text, width), *ink.verbatim(text, width), ink.row(width, (text, ""))]
    for line in [*markdown(text, width), *ink.diff(text, width), *exact]:
        assert not re.search("[\x00-\x1f\u202e]", line.text)
    assert all(line.cell_length <= width for line in markdown(text, width))


@pytest.mark.parametrize(
    "text",
    [
        "```python\n" + "".join(f"def w{n}():\n    pass\n\n" for n in range(200)) + "```",
        "```\n" + "".join(f"w{n}\n" for n in range(200)),
        "".join(f"{n + 1}. w{n}\n" for n in range(200)),
        "| a |\n|---|\n" + "".join(f"| w{n} |\n" for n in range(200)),
    ],
    ids=["code", "unclosed code", "list", "table"],
)
def test_a_long_reply_loses_no_line_between_its_pieces(text):
    lines = [line.text for line in markdown(text, 60)]
    assert re.findall(r"w\d+", "\n".join(lines)) == [f"w{n}" for n in range(200)]
    assert len(lines) == pytest.approx(text.count("\n"), abs=2)


def test_a_wide_table_wraps_instead_of_cutting():
    lines = markdown(f"| a | b |\n|---|---|\n| {'x' * 70} | y |", 40)
    assert "".join(line.text for line in lines).count("x") == 70


def test_a_diff_gives_no_line_numbers_that_a_cut_has_made_wrong():
    patch = "@@ -1,9 +1,9 @@\n-a\n[40 characters cut]\n--- b\n+c\n@@ -20 +20 @@\n+d\n"
    lines = [line.text for line in ink.diff(patch, 40)]
    assert lines == [
        "   1 - a",
        "[40 characters cut]",
        "     - -- b",
        "     + c",
        "   ⋮",
        "  20 + d",
    ]
