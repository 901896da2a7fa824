"""A run's own copy of the workspace.

It is not registered with the user's repository, so it shares no index, stash or hooks with it,
and leaves nothing there. It lives in the session's store:

    worktrees/NAME/state.json   the tree that it started from; written once the checkout is whole
    worktrees/NAME/index        its private index
    worktrees/NAME/tree/        the files, and a small `.git` for the run's own git commands
    ignored/NAME/               the ignored files that its commands made, once it is removed
"""

import os
import re
import shutil
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec

from depute.core.errors import WorkspaceError
from depute.core.files import remove_tree, write_atomic
from depute.core.tool import View
from depute.core.workspace import Work
from depute.workspace.folder import Folder
from depute.workspace.sandbox.plan import MOUNTS
from depute.workspace.threads import offload
from depute.workspace.versions.contents import LARGEST, look
from depute.workspace.versions.dependencies import NO_REINSTALL, borrow, editable_paths, link
from depute.workspace.versions.git import Repository, joined, read_line, split, write_files
from depute.workspace.versions.index import NEVER_WORK, Index


class _State(msgspec.Struct):
    base: str
    borrowed: list[str]
    becoming: str | None = None  # the tree that a `reset` under way leads to
    notes: dict[str, bytes | None] = {}


class GitWorktree(Folder):
    """Implements `core.workspace.Worktree`."""

    def __init__(self, workspace: Folder, name: str) -> None:
        self._workspace = workspace
        self._place = Path(os.path.realpath(workspace.store), "worktrees", name)
        self._top = self._place / "tree"
        super().__init__(
            self._top / workspace.index.prefix,
            config=workspace.config,
            env=workspace.env,
            home=workspace.home,
            user_home=workspace.user_home,
            store=workspace.store,
            hidden_variables=workspace.hidden_variables,
            mount=Path(workspace.git.workspace),
        )
        self.base = ""
        self.aside = str(self._place.parents[1] / "ignored" / name)
        self.notes: dict[str, bytes | None] = {}
        self.contents, self.git = workspace.contents, workspace.git
        self.index = Index(self.git, str(self.root), str(self._place / "index"), str(self._top))
        self.plan = str(self._place / "applying")

    @property
    def workspace(self) -> Folder:
        return self._workspace

    def check_out(self, work: Work, hides: Callable[[str], bool]) -> None:
        self._delete()
        try:
            self.root.mkdir(parents=True)
            with ThreadPoolExecutor(1) as beside:
                ignored = beside.submit(self._ignored)
                head = beside.submit(self._make_repository)
                left_out = beside.submit(lambda: self._left_out(head.result(), work.tree))
                self.index.check_out(work.tree)
            if commit := head.result():
                with suppress(WorkspaceError):  # a partial clone may lack the trees
                    self._index_for_commands(commit, left_out.result())
            self.borrowed = borrow(Path(self.git.workspace), self.root, ignored.result(), hides)
            self._lend_dependencies()
            self._copy_ignore_rules_above()
            self.base = work.base
            self._save()
        except BaseException:
            self._delete()
            raise

    async def take_up(self, view: View) -> bool:
        """Carry on from what is on disk, if a whole worktree is there."""
        try:
            state = msgspec.json.decode((self._place / "state.json").read_bytes(), type=_State)
        except FileNotFoundError:
            return False
        self.base, self.borrowed, self.notes = state.base, state.borrowed, state.notes
        await offload(self._lend_dependencies)
        await self.recover()
        if state.becoming:
            await self.reset(Work(state.base, state.becoming), view)
        return True

    async def note(self, name: str, value: bytes | None) -> None:
        self.notes[name] = value
        await offload(self._save)

    async def snapshot(self, view: View, also: Collection[str] = ()) -> str:
        """An ignored file that was written on purpose is part of the work."""
        written = (name for name in self.changes.written if not view.hides(name))
        return await super().snapshot(view, {*also, *written})

    async def reset(self, work: Work, view: View) -> None:
        self.base = work.base
        await offload(self._save, becoming=work.tree)
        changes = await self.trees.difference(await self.snapshot(view), work.tree)
        # A snapshot leaves out the ignored and secret files that a run wrote on purpose.
        if unseen := [each.path for each in changes if not each.before and each.after]:
            changes = await self.trees.difference(await self.snapshot(view, unseen), work.tree)
        await self.apply(changes)
        await offload(self._save)

    async def byproducts(self, tree: str) -> list[str]:
        return await offload(self._byproducts, tree)

    async def remove(self, keeping: Sequence[str] = ()) -> None:
        if keeping:
            await offload(self._set_aside, keeping)
        await offload(self._delete)

    def _byproducts(self, tree: str) -> list[str]:
        ignored = split(self.index.run("ls-files", "-z", "-o", "-i", *self.index.ignore_rules()))
        made = [
            name
            for name in ignored
            if not self.guard.borrows(name)
            and set(name.split("/")).isdisjoint(NEVER_WORK)
            and (own := look(f"{self.root}/{name}"))
            # Not one of the copies that it was given.
            and own.st_mtime_ns != getattr(look(f"{self.mount}/{name}"), "st_mtime_ns", None)
        ]
        in_tree = split(self.git.run("ls-tree", "-r", "-z", "--name-only", tree)) if made else ()
        return sorted(set(made).difference(in_tree))

    def _set_aside(self, names: Sequence[str]) -> None:
        room = LARGEST
        found = ((look(f"{self.root}/{name}"), name) for name in names)
        for size, name in sorted((status.st_size, name) for status, name in found if status):
            if (room := room - size) < 0:
                break
            (target := Path(self.aside, name)).parent.mkdir(parents=True, exist_ok=True)
            os.replace(self.root / name, target)

    def _save(self, becoming: str | None = None) -> None:
        state = _State(self.base, list(self.borrowed), becoming, self.notes)
        write_atomic(self._place / "state.json", msgspec.json.encode(state))

    def _delete(self) -> None:
        (self._place / "state.json").unlink(missing_ok=True)
        remove_tree(self._place)

    def _ignored(self) -> list[str]:
        index = self._workspace.index
        return split(index.run("ls-files", "-z", "-o", "-i", "--directory", *index.ignore_rules()))

    def _lend_dependencies(self) -> None:
        self.index.excluded = self.borrowed
        if self._workspace.shell.sandboxed and MOUNTS:
            return
        workspace = Path(self.git.workspace)
        for name in self.borrowed:
            if (workspace / name).is_dir() and not os.path.lexists(self.root / name):
                link(workspace, workspace / name, self.root / name)
        self.env = {**self.env, **NO_REINSTALL} if self.borrowed else self.env
        if paths := editable_paths(workspace, self.root, self.borrowed):
            paths += filter(None, [self.env.get("PYTHONPATH")])
            self.env = {**self.env, "PYTHONPATH": os.pathsep.join(paths)}

    def _copy_ignore_rules_above(self) -> None:
        above = Path(self.index.prefix).parents if self.index.prefix else ()
        for rules in (folder / ".gitignore" for folder in above):
            with suppress(FileNotFoundError):
                shutil.copy(Path(self._workspace.index.top, rules), self._top / rules)

    def _make_repository(self) -> str:
        """A `.git` with the user's branches and history. Returns the commit at its HEAD."""
        user = require_repository(self._workspace)
        git_dir, objects = f"{self._top}/.git", f"{user.common_dir}/objects"
        refs = self.git.in_repository(
            *("for-each-ref", "--format=%(objectname) %(refname)"),
            *("refs/heads", "refs/tags", "refs/remotes"),
        )
        commit = self._ask("rev-parse", "-q", "--verify", "HEAD")
        branch = self._ask("symbolic-ref", "-q", "HEAD")
        settings = self._ask("config", "--get-regexp", r"^core\.(autocrlf|eol|filemode)$")
        core = re.findall(r"(?m)^core\.(\w+) (\w+)$", settings)
        files = {
            "HEAD": f"ref: {branch}\n" if branch else f"{commit}\n",
            "packed-refs": os.fsdecode(refs),
            "config": "[core]\n" + "".join(f"\t{key} = {value}\n" for key, value in core),
            "objects/info/alternates": f"{objects}\n",
            "info/exclude": read_line(f"{user.common_dir}/info/exclude"),
        }
        if shallow := read_line(f"{user.common_dir}/shallow"):
            files["shallow"] = f"{shallow}\n"
        write_files(git_dir, files)
        os.mkdir(f"{git_dir}/refs")
        return commit

    def _ask(self, *question: str) -> str:
        return os.fsdecode(self.git.in_repository(*question, accept=(0, 1))).strip()

    def _left_out(self, commit: str, tree: str) -> list[str]:
        """The commit's files that the worktree lacks although the user has not deleted them:
        secrets, submodules, and what lies outside the workspace or a sparse checkout."""
        user, prefix = require_repository(self._workspace), self._workspace.index.prefix
        tree = self._workspace.trees.placed(tree)
        options = ("-r", "-z", "--name-only", "--no-renames", "--diff-filter=D")
        if not (absent := split(self.git.run("diff-tree", *options, commit, tree))):
            return []
        theirs = self.git.run(
            *("ls-files", "-z", "-t"), accept=(0, 128), GIT_INDEX_FILE=f"{user.git_dir}/index"
        )
        sparse = {entry[2:] for entry in split(theirs) if entry.startswith("S")}
        return [
            name
            for name in absent
            if not name.startswith(prefix)
            or name in sparse
            or os.path.lexists(f"{user.top}/{name}")
        ]

    def _index_for_commands(self, commit: str, left_out: list[str]) -> None:
        """`git status` there then shows what the user and the run have not committed."""
        index = f"{self._top}/.git/index"
        self.index.run("read-tree", "-i", "-m", f"--index-output={index}", commit)
        if left_out:
            self.git.run(
                *("update-index", "--skip-worktree", "-z", "--stdin"),
                feed=joined(left_out),
                GIT_WORK_TREE=str(self._top),
                GIT_INDEX_FILE=index,
            )


def require_repository(workspace: Folder) -> Repository:
    workspace.index.look_for_repository()
    if repository := workspace.index.repository:
        if workspace.git.version < (2, 38):
            raise WorkspaceError("merging needs git 2.38 or later")
        return repository
    if not workspace.git.program:
        raise WorkspaceError("git is not installed")
    if workspace.git.repository:
        raise WorkspaceError("the workspace's git repository ignores it, or uses SHA-256")
    raise WorkspaceError(f"{workspace.root} is not in a git repository (`git init` makes one)")
