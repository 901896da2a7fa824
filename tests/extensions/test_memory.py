import asyncio

import pytest

from depute.core.agent import AgentSpec
from depute.core.errors import ToolError
from depute.tools.memory import MAX_NOTES, Memory


@pytest.fixture
def memory(project, home):
    def make(name="scout", scope="project", workspace=project):
        return Memory(AgentSpec(name, memory=scope), workspace=workspace, home=home / ".depute")

    return make


async def test_notes_are_added_replaced_and_deleted(memory, run, project):
    assert memory().notes() == "" and not list(project.iterdir())
    for note in ("Tests use pytest.", "Port 80.", "Port 80.", "Ask Ops."):
        await run.call(memory(), note=note)
    await run.call(memory(), note="8080", replaces="80")
    await run.call(memory(), replaces="Tests use pytest.")
    assert (project / ".depute/memory/scout.md").read_text() == "Port 8080.\nAsk Ops.\n"
    assert (await run.call(memory())).text == memory().notes() == "Port 8080.\nAsk Ops."
    with pytest.raises(ToolError, match="occurs 2 times"):
        await run.call(memory(), replaces="80")


async def test_only_user_notes_follow_an_agent_to_another_project(memory, run, project, tmp_path):
    await run.call(memory(scope="user"), note="everywhere")
    await run.call(memory(scope="local"), note="here")
    assert memory(scope="local").notes() == "here" and not list(project.iterdir())
    assert memory(scope="user", workspace=tmp_path).notes() == "everywhere"
    assert memory(scope="local", workspace=tmp_path).notes() == ""


async def test_parallel_siblings_lose_no_note(memory, run):
    await asyncio.gather(*(run.call(memory(), note=f"fact {n}") for n in range(40)))
    assert sorted(memory().notes().splitlines()) == sorted(f"fact {n}" for n in range(40))


async def test_every_name_has_its_own_file_in_the_folder(memory, run, project):
    names = ["代码审查", "代码测试", "a b", "a-b", "a/b", "../../up", "..", "𠮷" * 300, "समीक्षक"]
    for name in names:
        await run.call(memory(name), note=name)
    assert [memory(name.upper()).notes() for name in names] == names
    assert len(list((project / ".depute/memory").iterdir())) == len(names)


async def test_full_notes_refuse_more_and_can_still_shrink(memory, run):
    path = memory().path
    path.parent.mkdir(parents=True)
    path.write_bytes(b"\xef\xbb\xbfold\r\nkept\r\n" + b"x" * MAX_NOTES * 2)
    assert memory().notes().startswith("old\nkept\n") and len(memory().notes()) < MAX_NOTES + 50
    with pytest.raises(ToolError, match="Not saved"):
        await run.call(memory(), note="more")
    await run.call(memory(), replaces="old")
    assert path.read_text() == "kept\n" + "x" * MAX_NOTES * 2


async def test_notes_in_another_encoding_are_named_and_left_alone(memory, run):
    path = memory().path
    path.parent.mkdir(parents=True)
    path.write_text("café", encoding="utf-16")
    assert "scout.md is not UTF-8" in memory().notes()
    with pytest.raises(ToolError, match="not UTF-8"):
        await run.call(memory(), note="more")
    assert path.read_text(encoding="utf-16") == "café"


@pytest.mark.parametrize("link", [".depute", ".depute/memory", ".depute/memory/scout.md"])
async def test_a_planted_link_is_neither_read_nor_written(memory, run, project, tmp_path, link):
    private = tmp_path / "elsewhere/.depute/memory/scout.md"
    private.parent.mkdir(parents=True)
    private.write_text("private")
    (project / link).parent.mkdir(parents=True, exist_ok=True)
    (project / link).symlink_to(tmp_path / "elsewhere" / link)
    assert memory().notes() == ""
    with pytest.raises(ToolError, match="Links are not followed"):
        await run.call(memory(), note="planted")
    assert private.read_text() == "private"
