import os

import pytest

from depute.core.errors import ToolError
from depute.core.files import write_atomic
from depute.core.tool import Place
from depute.workspace.guard import PathGuard


@pytest.mark.parametrize(
    "path", ["a/b.py", "./a//b.py", "a/x/../b.py", "{}/a/b.py", "../project/a/b.py"]
)
def test_spellings_of_one_path(project, path):
    place = PathGuard(project).locate(path.format(project))
    assert place == Place(f"{project}/a/b.py", "a/b.py", True)


def test_links_and_dots_that_lead_outside(project, tmp_path, home):
    (project / "out").symlink_to(tmp_path)
    guard = PathGuard(project, user_home=home)
    for path in ("../x", "out/x", "nothing/../out/x", f"{project}2/x", "~/x", "out/../x"):
        assert not guard.locate(path).inside, path
    assert guard.locate("out/x").spelled == "out/x"
    assert guard.locate("out", follow=False) == Place(f"{project}/out", "out", True)
    assert PathGuard(project, [tmp_path]).locate("out/x").inside


def test_a_loop_of_links_does_not_hide_a_later_link(project, tmp_path):
    (project / "loop").symlink_to("loop")
    (project / "out").symlink_to(tmp_path)
    try:
        assert not PathGuard(project).locate("loop/../out/x").inside
    except ToolError as error:
        assert "loop" in str(error)


def test_a_worktree_stands_in_for_its_mount(project, tmp_path):
    (tree := tmp_path / "tree").mkdir()
    (tree / "link").symlink_to(project / "a.py")
    guard = PathGuard(tree, [tmp_path], mount=project)
    for path in (
        f"{project}/a.py",
        "a.py",
        "link",
        "../project/a.py",
        f"{tmp_path}/x/../project/a.py",
    ):
        assert guard.locate(path).real == f"{tree}/a.py", path


@pytest.mark.parametrize(("text", "lines"), [("", 0), ("a", 1), ("a\n", 1), ("a\r\nb", 2)])
def test_count_lines(project, put, text, lines):
    put("f", text)
    guard = PathGuard(project)
    assert guard.count_lines(guard.locate("f")) == lines
    assert guard.count_lines(guard.locate(".")) is None


def test_the_lines_of_a_huge_file_are_only_bounded(project):
    with open(project / "f", "wb") as file:
        file.truncate(2**30)
    guard = PathGuard(project)
    assert guard.count_lines(guard.locate("f")) > 2**29


def test_write_atomic_keeps_mode_and_links(project, put):
    put("real", "old").chmod(0o751)
    (project / "link").symlink_to("real")
    write_atomic(project / "link", b"new")
    assert (project / "link").is_symlink() and (project / "real").read_text() == "new"
    assert (project / "real").stat().st_mode & 0o777 == 0o751
    assert sorted(os.listdir(project)) == ["link", "real"]
