"""Real git repositories and folders for tests."""

import os
import subprocess
from pathlib import Path

from depute.core.config import Config
from depute.core.grant import Grant
from depute.policy.judge import Policy
from depute.workspace.folder import Folder

_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "test"), ("EMAIL", "test@example.com"))
}
VIEW = Policy("edit", (), root="/", user_home=None, sandboxed=bool).view(Grant())


def sh(folder, script):
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=os.environ | _IDENTITY, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout)


def commit(folder, script="true"):
    sh(folder, f"git init -q -b main; {script}; git add -A; git commit -qm work --allow-empty")


def folder_at(root, store="session", env=None, **config):
    home = Path(os.environ["DEPUTE_HOME"])
    return Folder(
        Path(root),
        config=Config(**config),
        env=os.environ if env is None else env,
        home=home,
        user_home=home.parent,
        store=home / "sessions" / store,
        hidden_variables=frozenset(),
    )


def files_in(root):
    """Each file's content and whether it can be run, or a link's target."""
    found = {}
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in folders + names if name != ".git"):
            name = str(path.relative_to(root))
            if path.is_symlink():
                found[name] = os.readlink(path)
            elif path.is_file():
                found[name] = path.read_bytes(), bool(path.stat().st_mode & 0o100)
    return found


def git_state(root):
    """All that is the user's in a repository: the index, HEAD, every ref and the worktrees."""
    index = Path(root, ".git/index")
    refs = sh(root, "git for-each-ref | sed /refs.depute/d; git worktree list; cat .git/HEAD")
    return index.exists() and index.read_bytes(), refs


def shelf(root):
    return sh(root, "git for-each-ref --format='%(refname)' refs/depute").split()
