import os
import re
import subprocess

import pytest

from depute.core.tool import Shown
from depute.workspace import matching
from depute.workspace.search import glob_files


@pytest.fixture(autouse=True, params=["ripgrep", "built-in"])
def engine(request, folder, need):
    if request.param == "ripgrep":
        need("rg", "apt-get install ripgrep")
    else:
        folder.env["PATH"] = ""


async def listed(agent, pattern="**", **more):
    return [
        line
        for line in (await agent("Glob", pattern=pattern, **more)).text.split("\n")
        if not line.startswith("No matches")
    ]


@pytest.mark.parametrize(
    "rules",
    [
        "*.log\n!keep.log\nbuild/\n",
        "\ufeff# note\r\n\r\n/a.py  \r\nsrc/gen\r\n",
        "*\n!*/\n!*.py\n",
        "src/**/x.*\n**/deep\n",
        "src/*\n!src/gen\n[ab].p?\n",
        "build\n!build/x.py\nx.py/\n",
    ],
)
async def test_gitignore_is_read_as_git_reads_it(agent, put, project, rules):
    for folder in ("", "src/", "src/gen/", "src/gen/deep/", "build/", "src/build/", ".github/"):
        for name in ("a.py", "x.py", "keep.log", "x.log", "local"):
            put(folder + name)
    put(".gitignore", rules)
    put("src/gen/.gitignore", "!x.log\n/a.py\n")
    outside_git = await listed(agent)
    git = ["git", "-C", project]
    subprocess.run([*git, "init", "-q"], check=True)
    others = [*git, "ls-files", "--others", "--exclude-standard"]
    assert outside_git == sorted(subprocess.check_output(others, text=True).split())
    put(".git/info/exclude", "local\n")
    expected = sorted(subprocess.check_output(others, text=True).split())
    assert await listed(agent) == expected
    assert await listed(agent, path="src") == [p for p in expected if p.startswith("src/")]
    for path in (".", "src"):
        assert await listed(agent, "**/gen/**", path=path) == [p for p in expected if "/gen/" in p]
    assert await listed(agent, "x.lo?") == [p for p in expected if p.endswith("x.log")]


async def test_an_ignored_folder_is_searched_when_named(agent, put, tmp_path):
    (tmp_path / ".gitignore").write_text("*\n")  # no repository, so it does not count
    put(".gitignore", "vendor\n")
    put("vendor/lib/a.js", "x")
    assert await listed(agent) == [".gitignore"]
    assert await listed(agent, "vendor/lib/*.js") == ["vendor/lib/a.js"]


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*.py", ["a.py", "src/b.py", "src/x/c.py"]),
        ("./*.py", ["a.py"]),
        ("src/*.py", ["src/b.py"]),
        ("src/**/*.{py,ts}", ["src/b.py", "src/x/c.py", "src/é d.ts"]),
        ("app/[id]/*", ["app/[id]/p.tsx"]),
        ("{}/src/x/*", ["src/x/c.py"]),
        ("*a" * 30 + "b", []),
    ],
)
async def test_globs(agent, put, project, pattern, found):
    for name in ("a.py", "src/b.py", "src/x/c.py", "src/é d.ts", "app/[id]/p.tsx", "a" * 200):
        put(name)
    assert await listed(agent, pattern.replace("{}", str(project))) == found


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        ({"pattern": "end$"}, ["crlf:1", "wide:1"]),
        ({"pattern": "^the"}, ["bom:1", "crlf:1", "wide:1"]),
        ({"pattern": "caf. ok"}, ["latin:1"]),
        ({"pattern": "ÉCOLE", "ignore_case": True}, ["src/a.py:2"]),
        ({"pattern": r"(?<=l')\p{L}+"}, ["src/a.py:2"]),
        ({"pattern": r"[[:digit:]]{3}"}, ["src/a.py:1"]),
        ({"pattern": r"123\sl"}, []),
        ({"pattern": "FLAG", "-i": True, "-A": 0}, ["src/a.py:1"]),
        ({"pattern": "--flag"}, ["src/a.py:1"]),
        ({"pattern": ".", "glob": "*.py,bom"}, ["bom:1", "src/a.py:1", "src/a.py:2"]),
        ({"pattern": "l", "glob": "!src"}, []),
        ({"pattern": "123", "path": "src", "glob": "src/*.py"}, ["src/a.py:1"]),
        ({"pattern": "the", "path": "bom"}, ["bom:1"]),
    ],
)
async def test_grep(agent, put, arguments, found):
    put("crlf", "the end\r\n")
    put("wide", "the end\r\n".encode("utf-16"))
    put("bom", "\ufeffthe start")
    put("latin", b"caf\xe9 ok\n")
    put("binary", b"the end\n\0")
    put("src/a.py", "--flag 123\nl'école\n")
    outcome = await agent("Grep", **arguments)
    assert re.findall(r"(?m)^(\S+?:\d+):", outcome.text) == found and not outcome.is_error


async def test_shown_lines_include_context_and_long_lines_keep_the_match(agent, put):
    put("f", f"a\nb\n{'x' * 9000}HIT{'y' * 9000}\nc\nd\n")
    outcome = await agent("Grep", pattern="HIT", context=1)
    assert outcome.shown == (Shown("f", 2, 4),)
    assert "HIT" in outcome.text and len(outcome.text) < 400
    assert (await agent("Grep", pattern="HIT", files_only=True)).shown == ()


async def test_pages(agent, put, folder):
    for n in range(230):
        put(f"{n:03}", "x\n")
    assert len(await glob_files(folder.guard, "*", agent.view, folder.env)) == 230
    for tool, pattern in (("Grep", "x"), ("Glob", "*")):
        *first, more = (await agent(tool, pattern=pattern)).text.split("\n")
        rest = (await agent(tool, pattern=pattern, offset=200)).text.split("\n")
        assert "offset=200" in more
        assert [line[:3] for line in first + rest] == [f"{n:03}" for n in range(230)]


async def test_hidden_files_links_and_pipes_stay_out(hire, put, project):
    for name in (".env", "k/id_rsa", "private/a", ".git/config", ".env.example"):
        put(name, "token\n")
    (project / "link").symlink_to(".env")
    (project / "door").symlink_to("private")
    os.mkfifo(project / "pipe")
    agent = hire(deny=("Read(private/**)",))
    assert await listed(agent) == [".env.example"]
    assert (await agent("Grep", pattern="token")).text == ".env.example:1:token"
    for more in ({"path": ".env"}, {"path": "link"}, {"path": "door"}, {"glob": ".env"}):
        assert not (await agent("Grep", pattern="token", **more)).shown


async def test_bad_patterns(agent, put, monkeypatch):
    monkeypatch.setattr(matching, "MATCH_SECONDS", 0.1)
    put("f", "a" * 60 + "!b\n")
    put("g", "ab\n")
    text = (await agent("Grep", pattern=r"^(a|aa)+(?=b)")).text
    assert "too long in f" in text and "g:1:ab" in text
    assert "not a valid" in (await agent("Grep", pattern="f(")).text
    assert "repeats" in (await agent("Grep", pattern="((a{999}){999}){999}")).text


async def test_a_ripgrep_in_the_workspace_is_never_run(agent, put, folder, project):
    put("bin/rg", "#!/bin/sh\n: > ran\n").chmod(0o755)
    folder.env["PATH"] = str(project / "bin")
    assert await listed(agent) == ["bin/rg"] and not (project / "ran").exists()
