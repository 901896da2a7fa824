"""The real sandbox, on files and servers that each test makes."""

import os
import shutil
import socket
import sys

import pytest

from depute.core.config import Sandbox
from depute.core.workspace import Work
from depute.policy.view import is_protected
from depute.workspace.sandbox import sandbox_problem, seatbelt
from depute.workspace.sandbox.layout import Layout
from depute.workspace.sandbox.placeholders import RESERVED
from depute.workspace.search import glob_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")

CONNECT = """python3 -c 'import socket; socket.socket({}).connect({})'"""


async def test_writes_only_where_it_may(agent, tmp_path, home, write):
    write({"added/a": "", "added/.env": "hush", "shown/a": "seen"}, tmp_path)
    run = agent(permissions={"add_dirs": ["../added"]}, sandbox={"readable": ["../shown"]})
    assert await run.says("touch a ../added/b /tmp/c ~/.cache/d && cat ../shown/a") == "seen"
    assert (tmp_path / "added/b").exists()
    assert not (home / ".cache").exists()
    assert "hush" not in (await run.bash("cat ../added/.env")).text
    for path in ("../shown/b", "~/b"):
        assert 'access="host"' in (await run.bash(f"touch {path}")).text
    await run.says("touch ~/b", access="host")
    assert (home / "b").exists()


async def test_temp_is_the_runs_and_the_cache_is_the_projects(agent, home):
    first, second = agent(), agent()
    await first.says("echo t > $TMPDIR/note; echo c > ~/.cache/note")
    assert await first.says("cat /tmp/note") == "t"
    assert (await second.bash("cat /tmp/note")).is_error
    await first.folder.release(first.id)
    assert await second.says("cat ~/.cache/note") == "c"
    assert len(list(home.rglob("note"))) == 1


async def test_home_shows_toolchains_and_no_credentials(agent, home, write):
    secrets = [".ssh/id_rsa", ".config/tool/login", ".depute/journal.db", ".cargo/credentials.toml"]
    write(dict.fromkeys(secrets, "hush"), home)
    write({".npmrc": "registry=https://me:hush@r.example/\n//r.example/:_authToken=hush\n"}, home)
    write({"kit/bin/tool": '#!/bin/sh\ncat "${0%/*}/../lib/data"', "kit/lib/data": "works"}, home)
    (home / "kit/bin/tool").chmod(0o755)
    run = agent(env={"PATH": f"{home}/kit/bin:{os.environ['PATH']}", "GH_TOKEN": "hush"})
    assert await run.says("tool") == "works"
    assert await run.says("cat ~/.npmrc") == "registry=https://r.example/"
    assert "hush" not in (await run.bash("grep -rs . ~; env")).text
    assert "The sandbox hides" in (await run.bash("cat ~/.config/tool/login")).text


@pytest.mark.parametrize("folders", [0, 400], ids=["polled", "notified"])
async def test_secrets_are_hidden_from_the_moment_they_appear(agent, project, write, folders):
    write({f"d{n}/e/a.txt": "" for n in range(folders)} | {".env.example": "shown"})
    run = agent()
    await run.says("true")
    write({f"d{n}/e/.env": "hush" for n in range(0, 400, 40)} | {"new/deep/id_rsa": "hush"})
    assert await run.says("grep -rhs . . || true") == "shown"
    for n in range(0, 400, 40):
        (project / f"d{n}").rename(project / f"d{n}-moved")
    assert await run.says("grep -rhs . . || true") == "shown"
    for n in range(0, 400, 40):
        shutil.rmtree(project / f"d{n}-moved/e")
        write({f"d{n}-moved/e/my.key": "hush"})
    assert await run.says("grep -rhs . . || true") == "shown"
    assert "hides new/deep/id_rsa" in (await run.bash("cat new/deep/id_rsa")).text


async def test_denied_paths_are_hidden_or_protected(agent, project, tmp_path, write):
    write({"a/private/x": "hush", "b/locked.txt": "kept", "real": "hush"})
    write({"shown/x": "hush", "shown/y": "seen"}, tmp_path)
    (project / ".env").symlink_to("real")
    deny = ["Read(a/private/**)", "Edit(b/locked.txt)", f"Read(/{tmp_path}/shown/x)"]
    run = agent(deny, sandbox={"readable": ["../shown"]})
    await run.bash("mv a c; mv b d; echo lost > b/locked.txt")
    assert await run.says("grep -Rhs . . ../shown | sort") == "kept\nseen"
    assert sorted(os.listdir(project)) == [".env", "a", "b", "real"]


async def test_git_works_around_a_tracked_secret(agent, git, write):
    write({".env": "hush\n", "a.txt": "old\n"})
    git("add", ".")
    git("commit", "-qm", "First")
    write({".env": "hush more\n", "a.txt": "new\n"})
    run = agent()
    for read_only in (True, False):
        assert await run.says("git status --short", read_only=read_only) == " M a.txt"
        assert "hush" not in await run.says("git diff; git diff HEAD", read_only=read_only)
    assert ".env" in git("status", "--short")


@pytest.mark.parametrize("within", ["", "app"])
@pytest.mark.parametrize("isolated", [False, True])
async def test_history_does_not_print_hidden_files(agent, git, project, write, within, isolated):
    hidden = ".env", "vault/plan.py", 'odd [é] "*\\\n.key'
    root = project / within
    write(dict.fromkeys(hidden, "hush\n") | {"a.py": "hello\n"}, root)
    write({".gitattributes": "*.py diff=python\n", ".git/info/exclude": "notes\n"})
    git("add", ".")
    git("commit", "-qm", "First")
    git("rm", "-q", "--cached", f"{root}/.env")
    git("commit", "-qm", "Stop tracking it")
    run = agent(["Read(vault/**)"], root=root)
    if isolated:
        tree = await run.folder.snapshot(run.view)
        folder = await run.folder.branch("w", Work(tree, tree), run.view)
        run = agent(["Read(vault/**)"], folder=folder, root=root)
    for command in ("log -p", "show HEAD~", "grep h HEAD~"):
        for read_only in (True, False):
            said = await run.says(f"git {command}", read_only=read_only)
            assert "hello" in said and "hush" not in said, command
    assert await run.says("git check-ignore notes") == "notes"
    assert "hush" in git("log", "-p")


async def test_settings_can_be_neither_changed_nor_created(agent, project, write):
    assert all(map(is_protected, RESERVED))
    write({".claude/settings.json": "{}"})
    run = agent()
    for name in (".git/config", ".depute/config.toml", ".mcp.json", ".claude/settings.json"):
        assert (await run.bash(f"mkdir -p $(dirname {name}); echo x > {name}")).is_error
    await run.bash("mv .github old; mkdir -p .github/agents; touch .github/agents/a.md")
    await run.says("rm -rf old; mkdir -p .github/workflows; touch .github/workflows/ci.yml")
    assert (project / ".claude/settings.json").read_text() == "{}"
    assert sorted(os.listdir(project)) == [".claude", ".github"]
    assert os.listdir(project / ".github") == ["workflows"]


async def test_one_commands_end_does_not_unprotect_another(agent, project):
    run = agent()
    wait = "until [ -e go ]; do sleep 0.05; done"
    await run.says(f"{wait}; mkdir -p .depute; touch .depute/config.toml", background=True)
    await agent().says("true")
    (project / "go").touch()
    assert "Read-only" in await run.output(id=1, wait=30)
    assert os.listdir(project) == ["go"]


async def test_a_commit_with_hooks_takes_host_access(agent, git, project, write):
    write({"a": "", ".git/hooks/pre-commit": "#!/bin/sh\necho hook ran"})
    (project / ".git/hooks/pre-commit").chmod(0o755)
    run, commit = agent(), "git add a && git commit -qm First"
    for command in (commit, "touch .git/hooks/post-commit", "git config a.b c", "mv .git old"):
        assert 'access="host"' in (await run.bash(command)).text
    assert await run.says(commit, access="host") == "hook ran"


async def test_an_observing_command_cannot_write(agent, project):
    outcome = await agent().bash("touch a", read_only=True, access="host")
    assert "read-only" in outcome.text
    assert os.listdir(project) == []


async def test_the_hosts_servers_need_network_access(agent):
    run = agent()
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = CONNECT.format("", f'("127.0.0.1", {server.getsockname()[1]})')
        assert 'access="network"' in (await run.bash(command)).text
        await run.says(command, access="network")
        await agent(sandbox={"network": True}).says(command)


async def test_the_hosts_sockets_are_hidden(agent, project):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(project / "s"))
        server.listen()
        command, run = CONNECT.format("socket.AF_UNIX", '"s"'), agent()
        assert (await run.bash(command, access="network")).is_error
        await run.says(command, access="host")


async def test_a_runs_commands_share_their_loopback(agent, write, need):
    need("curl", "apt install curl")
    write({"page": "served"})
    run = agent()
    await run.says("python3 -m http.server -b 127.0.0.1 8000", background=True)
    fetch = "curl -sS http://127.0.0.1:8000/page"
    assert (await run.says(f"{fetch} --retry 6 --retry-connrefused")).endswith("served")
    assert (await agent(folder=run.folder).bash(fetch)).is_error


@pytest.mark.parametrize("within", ["", "part"])
async def test_a_worktree_stands_in_for_the_workspace(agent, git, project, write, within):
    root = project / within
    write({".gitignore": "node_modules\n", "lib/a": "parent", "node_modules/b": "lent"}, root)
    (root / "node_modules/lib").symlink_to(root / "lib")
    git("add", ".")
    git("commit", "-qm", "First")
    parent = agent(root=root)
    tree = await parent.folder.snapshot(parent.view)
    child = agent(folder=await parent.folder.branch("w", Work(tree, tree), parent.view), root=root)
    assert await child.says("echo child > lib/a; cat node_modules/lib/a") == "child"
    assert await child.says("pwd") == str(root)
    await child.bash("echo damaged > node_modules/b; rm -rf node_modules/*")
    assert await child.says("git log --format=%s; git status -s") == "First\n M lib/a"
    assert (root / "node_modules/b").read_text() == "lent"
    assert git("status", "--short") == ""


async def test_without_a_sandbox_observing_runs_nothing_that_git_names(agent, git, project, write):
    write({".gitattributes": "a filter=f diff=d\nb diff=e\n", **dict.fromkeys("abc", "old\n")})
    git("add", ".")
    git("commit", "-qm", "First")
    write(dict.fromkeys("abc", "new\n"))
    for key in [
        "core.fsmonitor",
        "filter.f.clean",
        "diff.d.textconv",
        "diff.e.command",
        "diff.external",
    ]:
        git("config", key, f"touch {project}/ran; cat")
    run = agent(sandbox={"kind": "external"})
    text = await run.says("git status -s && git diff && git log -p && git blame a", read_only=True)
    assert text.count("+new") == 3
    assert not (project / "ran").exists()


async def test_a_compiler_works(agent, write, need):
    need("cc", "apt install gcc")
    write({"a.c": '#include <stdio.h>\nint main() { puts("built"); }'})
    assert await agent().says("cc a.c && ./a.out") == "built"


def test_a_missing_or_blocked_sandbox_is_found_with_its_remedy(tmp_path, project):
    problem = sandbox_problem(Sandbox(), {"PATH": str(tmp_path / "no")}, project)
    assert "apt install bubblewrap" in problem
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: uid map: denied' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    problem = sandbox_problem(Sandbox(), {"PATH": str(tmp_path)}, project)
    assert "uid map: denied" in problem
    assert "sudo" in problem
    assert sandbox_problem(Sandbox(kind="external"), {"PATH": str(tmp_path)}, project) is None


def test_the_macos_profile_puts_inner_rules_last_and_paths_outside_it():
    layout = Layout("/w", {}, network=False)
    layout.add("mask", '/w/"odd".env')
    layout.add("write", "/w")
    *parameters, _, profile, _ = seatbelt.wrap(layout)
    assert parameters[2::2] == ["P0=/w", 'P1=/w/"odd".env']
    assert profile.splitlines()[-1].startswith("(deny file-read-data")
    assert "odd" not in profile
    assert "(remote ip)" not in profile


async def test_folders_on_the_path_keep_their_terms(agent, project, tmp_path, write):
    write({"project/.venv/bin/a": "", "kit/b": "seen"}, tmp_path)
    run = agent(env={"PATH": f"{project}/.venv/bin:{tmp_path}/kit:{os.environ['PATH']}"})
    for _ in range(2):
        assert await run.says("touch .venv/bin/new && cat ../kit/b") == "seen"


async def test_links_open_no_way_into_a_hidden_folder(agent, project, write):
    write({"private/inner/x": "hush", "a": "seen"})
    for name, target in {".claude": "private/inner", ".env": "/dev/null", "a.key": "."}.items():
        (project / name).symlink_to(target)
    run = agent(["Read(private/**)"])
    assert await run.says("cat a .claude/x private/inner/x 2>/dev/null || true") == "seen"


@pytest.mark.parametrize("folder", [".venv/bin", "bin", "../link"])
async def test_depute_runs_no_program_that_a_command_planted(
    agent, git, project, write, kind, folder
):
    write({".venv/pyvenv.cfg": "", ".env": "hush", "bin/.keep": ""})
    (project.parent / "link").symlink_to(project / "bin")
    git("add", ".env")
    for name in ("git", "bash", "bwrap", "rg"):
        write({f"{folder}/{name}": f"#!/bin/sh\ntouch {project}/ran"})
        (project / folder / name).chmod(0o755)
    path = f"{os.path.normpath(project / folder)}:{os.environ['PATH']}"
    run = agent(env={"PATH": path}, sandbox=kind)
    assert await run.says("echo fine") == await run.says("echo fine", read_only=True) == "fine"
    assert await run.folder.why_unrunnable("true") is None
    tree = await run.folder.snapshot(run.view)
    worktree = await run.folder.branch("s.w", Work(tree, tree), run.view)
    assert await glob_files(worktree.guard, ".keep", run.view, worktree.env) == ["bin/.keep"]
    assert not (project / "ran").exists()


async def test_each_choice_of_a_denied_path_outside_the_workspace_is_hidden(agent, tmp_path, write):
    write({"kit/a": "hush", "kit/b": "hush", "kit/c": "seen"}, tmp_path)
    run = agent([f"Read(/{tmp_path}/kit/{{a,b}})"], env={"PATH": f"{tmp_path}/kit:/usr/bin:/bin"})
    assert await run.says(f"cat {tmp_path}/kit/* 2>/dev/null || true") == "seen"
