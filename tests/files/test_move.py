import pytest

from depute.tools.todo import TodoWrite


async def test_a_folder_moves_with_what_is_known_of_it(agent, put, project):
    put("a/f", "one\n")
    await agent.read("a/f")
    gone, made = (await agent("Move", source="a", destination="x/b")).changes
    assert (gone.path, gone.after, made.path, made.after) == ("a/f", None, "x/b/f", gone.before)
    assert not (await agent.write("x/b/f", "two\n")).is_error
    assert not (project / "a").exists()


@pytest.mark.parametrize(
    ("source", "destination"), [("a/f", "g"), ("a", "a/b"), (".", "z"), ("none", "z")]
)
async def test_impossible_moves(agent, put, source, destination):
    f, g = put("a/f", "f"), put("g", "g")
    assert (await agent("Move", source=source, destination=destination)).is_error
    assert (f.read_text(), g.read_text()) == ("f", "g")


@pytest.mark.parametrize("inner", [".env", "sub/.git/HEAD", "a.unread", "a.fixed", "a.kept"])
async def test_a_folder_with_guarded_paths_stays(hire, put, inner):
    agent = hire(deny=("Read(*.unread)", "Edit(*.fixed)", "Move(*.kept)", "Delete(*.kept)"))
    paths = put(f"d/{inner}"), put("d/plain")
    assert (await agent("Move", source="d", destination="e")).is_error
    assert (await agent("Delete", file_path="d")).is_error
    assert all(path.exists() for path in paths)


async def test_a_move_neither_plants_nor_uncovers(hire, put):
    agent = hire(deny=("Read(private)",))
    paths = put("gh/agents/a.md"), put("private")
    assert (await agent("Move", source="gh", destination=".github")).is_error
    assert (await agent("Move", source="private", destination="public")).is_error
    assert all(path.exists() for path in paths)


async def test_delete_takes_links_not_their_targets(agent, put, project, folder):
    target = put("kept/f", "x")
    put("d/g", "content")
    (project / "d/link").symlink_to(target.parent)
    (project / "link").symlink_to(target)
    changes = (await agent("Delete", file_path="d")).changes
    await agent("Delete", file_path="link")
    assert [path.name for path in project.iterdir()] == ["kept"] and target.exists()
    assert [change.path for change in changes] == ["d/g", "d/link"]
    assert folder.contents.read(changes[0].before)[0] == b"content"


async def test_delete_does_not_destroy_an_unseen_change(agent, put):
    put("f", "a\n")
    await agent.read("f")
    path = put("f", "a\nb\n")
    assert "2|b" in (await agent("Delete", file_path="f")).text and path.exists()


async def test_the_task_list_says_where_things_stand(agent):
    agent.tools["TodoWrite"] = TodoWrite()
    todos = [{"content": "a", "status": "completed"}, {"content": "b", "status": "in_progress"}]
    assert (await agent("TodoWrite", todos=todos)).text == "1 of 2 done; now: b"
    assert (await agent("TodoWrite", todos=[{"content": " "}])).is_error
