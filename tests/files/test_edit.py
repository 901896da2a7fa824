import asyncio
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from depute.core.errors import ToolError
from depute.core.tool import Change
from depute.tools.bash import shell_tools
from depute.tools.files.sight import versions_after
from depute.workspace.textfile import compare, decode, encode_like

TEN = "".join(f"v{n} = {n}\n" for n in range(10))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb\nc", b"a\nB\nB2\nc"),
        (b"a\r\nb\r\nc\r\n", b"a\r\nB\r\nB2\r\nc\r\n"),
        (b"a\nb\r\nc\nd\r\n", b"a\nB\r\nB2\r\nc\nd\r\n"),
        (b"\xef\xbb\xbfa\nb\n", b"\xef\xbb\xbfa\nB\nB2\n"),
        (b"a\nb\ncaf\xe9\n", b"a\nB\nB2\ncaf\xe9\n"),
        ("a\r\nb\r\né".encode("utf-16"), "a\r\nB\r\nB2\r\né".encode("utf-16")),
    ],
)
async def test_an_edit_keeps_ends_encoding_and_mode(agent, put, folder, before, after):
    (path := put("f", before)).chmod(0o750)
    (change,) = (await agent.edit("f", "a\nb", "a\nB\nB2")).changes
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (after, 0o750)
    assert [folder.contents.read(n)[0] for n in (change.before, change.after)] == [before, after]


async def test_a_file_of_unknown_encoding_is_never_corrupted(agent, put):
    path = put("f", b"caf\xe9 = 1\n")
    await agent.edit("f", "= 1", "= 2")
    assert "not UTF-8" in (await agent.edit("f", "2", "ü")).text
    assert path.read_bytes() == b"caf\xe9 = 2\n"


@given(*[st.lists(st.sampled_from(["a", "b", "é", "\n", "\r\n"])).map("".join)] * 2)
def test_encoding_round_trips(old, new):
    data, text = old.encode(), new.replace("\r\n", "\n")
    assert encode_like(data, decode(data), "f") == data
    assert decode(encode_like(data, text, "f")) == text


def test_large_files_are_compared_line_by_line():
    old = [str(n) for n in range(20_000)]
    new = ["first", *old[:9000], *old[9002:-1], "last"]
    assert [op for op in compare(old, new) if op[0] != "equal"] == [
        ("replace", 0, 0, 0, 1),
        ("replace", 9000, 9002, 9001, 9001),
        ("replace", 19_999, 20_000, 19_998, 19_999),
    ]


@pytest.mark.parametrize(
    ("old", "said"),
    [("x", "2 times in f (lines 1, 2)"), ("1|x", "number|"), ("x\n  x", "spaces"), ("", "empty")],
)
async def test_a_failed_edit_says_why(agent, put, old, said):
    path = put("f", "x\n\tx\n")
    outcome = await agent.edit("f", old, "y")
    assert outcome.is_error and said in outcome.text and path.read_text() == "x\n\tx\n"


async def test_previews(agent, put):
    put("f", "a\nb\n")
    action = agent.prepare("Edit", file_path="f", old_string="b", new_string="c")
    assert action.preview() == "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n-b\n+c"
    action = agent.prepare("Write", file_path="n", content="x\n")
    assert action.preview() == "--- /dev/null\n+++ b/n\n@@ -0,0 +1,1 @@\n+x"


async def test_a_link_that_appears_during_an_approval_is_not_followed(agent, project, tmp_path):
    action = agent.prepare("Write", file_path="d/f", content="x")
    (project / "d").symlink_to(tmp_path)
    with pytest.raises(ToolError, match="somewhere else"):
        await agent.finish(action)
    assert not (tmp_path / "f").exists()


async def test_a_file_that_changes_during_an_approval_is_not_overwritten(agent, put):
    action = agent.prepare("Write", file_path="f", content="mine\n")
    path = put("f", "theirs\n")
    outcome = await agent.finish(action)
    assert outcome.is_error and "1|theirs" in outcome.text and path.read_text() == "theirs\n"


@pytest.mark.parametrize("theirs", ["v1 = 10\n", "", "v1 = 1\nextra\n"])
async def test_write_over_an_unseen_change_is_refused_even_after_an_edit(agent, put, theirs):
    put("f", TEN)
    await agent.read("f")
    path = put("f", TEN.replace("v1 = 1\n", theirs))
    assert not (await agent.edit("f", "v8 = 8", "v8 = 80")).is_error
    await agent.read("f", offset=6)
    assert (await agent.write("f", TEN)).is_error
    assert path.read_text() == TEN.replace("v1 = 1\n", theirs).replace("= 8", "= 80")
    assert not (await agent.write("f", TEN)).is_error  # it has now been shown the change


async def test_an_edit_of_a_changed_line_is_refused_with_the_change(agent, put):
    put("f", TEN)
    await agent.read("f")
    path = put("f", TEN.replace("v1 = 1", "v1 = 10"))
    outcome = await agent.edit("f", "v1 = 1", "v1 = 2")
    assert outcome.is_error and "-|v1 = 1\n2|v1 = 10" in outcome.text
    assert [(s.first, s.last) for s in outcome.shown] == [(2, 2)]
    assert "v1 = 10" in path.read_text()


async def test_replace_all_stops_at_new_lines_but_quoting_them_goes_through(hire, put):
    put("f", "old()\n")
    one, two = hire(), hire()
    await one.read("f"), await two.read("f")
    put("f", "old()\nold(1)\n")
    assert (await one.edit("f", "old", "new", replace_all=True)).is_error
    assert not (await two.edit("f", "old(1)", "old(2)")).is_error


async def test_parts_that_were_read_add_up(agent, put):
    put("f", TEN)
    await agent.read("f", limit=4)
    assert "from line 5" in (await agent.write("f", "x")).text
    await asyncio.gather(agent.read("f", offset=5, limit=3), agent.read("f", offset=8))
    assert not (await agent.write("f", "x")).is_error


@pytest.mark.parametrize("somebody_else_first", [False, True])
async def test_its_own_command_is_no_news(agent, put, folder, somebody_else_first):
    path = put("f", TEN)
    await agent.read("f")
    if somebody_else_first:
        put("f", TEN + "theirs\n")
    before = folder.changes.keep(str(path))
    put("f", path.read_text().replace("v1 = 1", "v1=1"))
    change = Change("f", before, folder.changes.keep(str(path)))
    agent.versions |= versions_after([change], agent.versions)
    assert (await agent.write("f", "x")).is_error == somebody_else_first


async def test_knowledge_outlasts_a_restart(hire, put):
    put("same", TEN), put("changed", TEN)
    first, resumed = hire(), hire(restarted=True)
    await first.read("same"), await first.read("changed")
    put("changed", TEN + "theirs\n")
    resumed.versions = first.versions
    assert not (await resumed.write("same", "x")).is_error
    assert not (await resumed.edit("changed", "v2 = 2", "v2 = 3")).is_error
    assert (await resumed.write("changed", "x")).is_error


async def test_a_deleted_file_is_not_brought_back_unawares(agent, put):
    path = put("f", TEN)
    await agent.read("f")
    path.unlink()
    assert "deleted" in (await agent.write("f", TEN)).text and not path.exists()
    assert not (await agent.write("f", TEN)).is_error


async def test_siblings_edit_one_large_file_at_once(hire, put):
    path = put("f", "".join(f"<{n}>\n" for n in range(9000)))
    agents = [hire() for _ in range(8)]
    await asyncio.gather(*(each.read("f") for each in agents))
    await asyncio.gather(*(each.edit("f", f"<{n}00>", "done") for n, each in enumerate(agents, 1)))
    assert path.read_text().count("done") == 8


@pytest.mark.parametrize("limits", [{"deny": ("Read(f)",)}, {"tools": ("Write", "Edit")}])
async def test_a_refusal_shows_nothing_that_may_not_be_read(hire, put, limits):
    put("f", "private\n")
    outcome = await hire(**limits).write("f", "x")
    assert outcome.is_error and "private" not in outcome.text


async def test_edit_is_no_way_to_probe_a_denied_file(hire, put):
    put("f", "private\n")
    agent = hire(deny=("Read(f)",))
    assert (await agent.edit("f", "private", "x")).text == (await agent.edit("f", "no", "x")).text


async def test_a_real_command_of_its_own_is_no_news(agent, put, folder, need):
    need("bwrap" if sys.platform == "linux" else "sandbox-exec", "apt-get install bubblewrap")
    agent.tools["Bash"] = shell_tools(folder)[0]
    put("f", TEN)
    await agent.read("f")
    try:
        assert not (await agent("Bash", command="echo more >> f; echo made > g")).is_error
    finally:
        await folder.release(agent.id)
    assert not (await agent.write("f", "x")).is_error
    assert not (await agent.write("g", "x")).is_error
