import json

import pytest
from support.command import command
from support.recording import family, opened, record, worked

from depute.core.errors import UsageError
from depute.sdk.history.sessions import History

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m```\n<script>x</script>\n```"


@pytest.fixture
async def history(home):
    async with History(home / ".depute", {}) as history:
        await record(history.journal, "abc", family("abc", task="Find callers", result=HOSTILE))
        yield history


@pytest.fixture
def sessions(history, capsys):
    async def run(*arguments):
        status, output = await command(capsys, "sessions", *arguments)
        assert status == 0
        assert not {"\x1b", "\x07", "\x9b"} & set(output)
        return json.loads(output) if "--json" in arguments else output

    return run


async def test_show_gives_the_tree_and_a_total_that_is_broken_down(sessions):
    shown = await sessions("show", "ab", "--json")
    assert shown["usage"]["usd"] == 1.5
    assert shown["children"][0]["usage"]["usd"] == 1.0
    assert shown["children"][0]["children"][0]["agent"] == "advisor"
    by_model = {name: cost["usage"]["usd"] for name, cost in shown["cost"]["by_model"].items()}
    assert by_model == {"script/a": 1.0, "script/b": 0.5}
    text = await sessions("show", "abc")
    for part in ("└─ ✓ explorer", "abc.1.0.1.0", "Cost by agent", "script/b", "$1.50"):
        assert part in text
    assert "Find callers" not in text
    assert "Find callers" in await sessions("show", "abc", "--all")


async def test_show_gives_a_childs_task_calls_results_and_receipt(sessions):
    text = await sessions("show", "abc.1.0")
    for part in ("Task:\n  Find callers", "→ Read a.py", "<script>", "Reply:\n  done", "Receipt:"):
        assert part in text
    steps = (await sessions("show", "abc.1.0", "--json"))["transcript"]
    assert [step["kind"] for step in steps] == ["prompt", "call", "reply"]
    assert steps[1]["text"] == HOSTILE


async def test_a_crashed_run_keeps_its_receipt_and_is_not_completed(history):
    await record(history.journal, "dead", [opened("dead"), *worked("dead.0.0", "explorer")[:-1]])
    report = await history.report("dead")
    (child,) = report.children
    assert (report.status, child.status) == ("interrupted", "interrupted")
    assert (child.text, child.receipt.files_read, report.usage.usd) == ("done", ["a.py"], 0.5)


async def test_export_holds_every_run_and_keeps_text_out_of_the_markup(sessions, tmp_path):
    markdown = await sessions("export", "abc")
    assert "## advisor abc.1.0.1.0" in markdown
    assert "````text\n31m```\n<script>x</script>\n```\n````" in markdown
    await sessions("export", "abc", "-o", tmp_path / "out.json")
    exported = json.loads((tmp_path / "out.json").read_text())
    assert exported["children"][0]["transcript"][0]["text"] == "Find callers"


async def test_archive_restore_and_delete_take_the_children_along(sessions, history):
    assert "with 2 subagents" in await sessions("archive", "abc")
    assert await sessions("list", "--json") == {"sessions": []}
    assert "[archived] Map the code" in await sessions("list", "--archived")
    await sessions("restore", "abc")
    assert "abc" in await sessions("list", "callers")
    with pytest.raises(UsageError, match="--yes"):
        await sessions("delete", "abc")
    with pytest.raises(UsageError, match="stays with its session"):
        await sessions("delete", "abc.1.0", "--yes")
    assert await sessions("delete", "abc", "--yes", "--json") == {"deleted": ["abc"]}
    assert await history.journal.events("abc.1.0") == []


@pytest.mark.parametrize(
    ("typed", "message"),
    [("zzz", "no session zzz"), ("abc.9.9", "no run abc.9.9"), ("ab", "abc, abd"), ("%", "no ses")],
)
async def test_a_wrong_id_is_named(sessions, history, typed, message):
    await record(history.journal, "abd", family("abd"))
    with pytest.raises(UsageError, match=message):
        await sessions("show", typed)
