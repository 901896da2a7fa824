import os
import re

import pytest

from depute.core.tool import Shown

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


@pytest.mark.parametrize(
    "data",
    ["é\nb\n".encode(), "é\r\nb".encode("utf-8-sig"), "é\r\nb\r\n".encode("utf-16")],
)
async def test_numbered_lines_however_they_are_saved(agent, put, data):
    put("f", data)
    outcome = await agent.read("f")
    assert (outcome.text, outcome.read, outcome.shown) == ("1|é\n2|b", ("f",), (Shown("f", 1, 2),))


@pytest.mark.parametrize(("total", "width"), [(2500, 1), (3000, 900)])
async def test_pages_give_every_line_once(agent, put, total, width):
    lines = [f"{n}".ljust(width, "é") for n in range(total)]
    put("f", "\r\n".join(lines))
    got, offset = [], 1
    while offset:
        outcome = await agent.read("f", offset=offset)
        page = re.findall(r"(?m)^(\d+)\|(.*)$", outcome.text)
        assert outcome.shown == (Shown("f", offset, int(page[-1][0])),)
        got += [text for _, text in page]
        offset = int(more[1]) if (more := re.search(r"offset=(\d+)", outcome.text)) else 0
    assert got == lines


async def test_a_long_line_is_cut_with_a_way_to_see_more(agent, put):
    put("f", "x" * 35_000 + "END\nnext\n")
    assert "limit=1" in (text := (await agent.read("f")).text) and len(text) < 2100
    assert "END" in (await agent.read("f", limit=1)).text


async def test_images(agent, put):
    put("a.txt", PNG)
    put("text.png", "GIF89a is a format")
    assert (await agent.read("a.txt")).images[0].media_type == "image/png"
    assert not (await agent.read("text.png")).images
    agent.sees_images = False
    assert "does not take images" in (await agent.read("a.txt")).text


@pytest.mark.parametrize(
    ("path", "more", "said"),
    [
        ("src/mian.py", {}, "src/main.py"),
        ("scr/main.py", {}, "Near its folder: src"),
        ("src/main.py/x", {}, "does not exist"),
        ("src/main.py", {"offset": 9}, "has 1 line"),
        ("src/main.py", {"offset": -1}, "negative"),
        ("binary", {}, "binary file of 3 bytes"),
        ("huge", {}, "binary file"),
        ("pipe", {}, "pipe"),
        ("loop", {}, "loop"),
        ("a\0b", {}, "NUL"),
        ("", {}, "needs a path"),
    ],
)
async def test_what_cannot_be_read(agent, put, project, path, more, said):
    put("src/main.py", "x\n")
    put("binary", b"a\0b")
    os.truncate(put("huge"), 1 << 33)
    os.mkfifo(project / "pipe")
    (project / "loop").symlink_to("loop")
    outcome = await agent.read(path, **more)
    assert outcome.is_error and said in outcome.text and not outcome.read


async def test_listings_and_suggestions_leave_out_hidden_names(hire, put):
    for name in ("d/.env", "d/plans.md", "d/a.py", "d/sub/b.py"):
        put(name)
    agent = hire(deny=("Read(plans.md)",))
    assert (await agent.read("d")).text.split("\n")[1:] == ["a.py", "sub/"]
    assert "plans" not in (await agent.read("d/plan.md")).text
