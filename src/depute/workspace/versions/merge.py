"""Three-way merges of trees, and the shelf of refs for work that was not merged."""

import time
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from depute.core.tool import Change
from depute.core.workspace import Combined, Work
from depute.workspace.threads import offload
from depute.workspace.versions.git import content_name, joined, split
from depute.workspace.versions.index import Index

SHELF = "refs/depute/"


class GitTrees:
    """Implements `core.workspace.Trees`."""

    def __init__(self, workspace: Index) -> None:
        self._index = workspace
        self._git = workspace.git

    async def merge(self, onto: str, work: Work) -> Combined:
        if onto in (work.base, work.tree):
            return Combined(work.tree)
        return await offload(self._merge, onto, work)

    async def difference(self, old: str, new: str) -> tuple[Change, ...]:
        return await offload(self._difference, old, new) if old != new else ()

    def patch(self, changes: Sequence[Change], binary: bool = False) -> str:
        """A diff that `git apply` takes. A content that was not kept gets a line of its own."""
        self._git.own(name for change in changes for name in (change.before, change.after))
        lines, kept = [], []
        for change in changes:
            if not all(map(self._git.contents.has, filter(None, (change.before, change.after)))):
                lines.append(f"# {change.path} changed, but it is secret or too large to show\n")
            else:
                kept.append(Change(_inside(change.path), change.before, change.after))
        old = self._edited(None, ((change.path, change.before) for change in kept))
        new = self._edited(None, ((change.path, change.after) for change in kept))
        options = ("-p", "-M", "--no-ext-diff", "--no-textconv", *(["--binary"] if binary else ()))
        diff = self._git.run("diff-tree", *options, old, new)
        return "".join(lines) + diff.decode(errors="surrogateescape" if binary else "replace")

    async def shelve(self, name: str, work: Work) -> str:
        await offload(self._shelve, name, work)
        return SHELF + name

    async def shelved(self, name: str) -> Work | None:
        return await offload(self._shelved, name)

    async def unshelve(self, name: str) -> None:
        await offload(self._git.in_repository, "update-ref", "--no-deref", "-d", SHELF + name)

    def placed(self, tree: str) -> str:
        """The workspace's tree at its place in the repository, of which it may be a folder."""
        for folder in reversed(PurePosixPath(self._index.prefix).parts):
            entry = joined([f"040000 tree {tree}\t{folder}"])
            tree = self._git.run("mktree", "-z", feed=entry).decode().strip()
        return tree

    def _merge(self, onto: str, work: Work) -> Combined:
        base = self._commit(work.base, "base")
        sides = self._commit(onto, "ours", base), self._commit(work.tree, "theirs", base)
        options = ("--write-tree", "-z", "--name-only", "--no-messages")
        tree, *conflicts = split(self._git.run("merge-tree", *options, *sides, accept=(0, 1)))
        if not conflicts:
            return Combined(tree)
        # Where a file meets a folder or a link, git sets one aside as `PATH~SIDE`.
        paths = {
            path.removesuffix(f"~{sides[0]}").removesuffix(f"~{sides[1]}") for path in conflicts
        }
        folders = {str(folder) for path in paths for folder in PurePosixPath(path).parents}
        clean = [
            (change.path, change.after)
            for change in self._difference(onto, tree)
            if change.path not in folders
            and change.path not in conflicts
            and paths.isdisjoint((change.path, *map(str, PurePosixPath(change.path).parents)))
        ]
        return Combined(self._edited(onto, clean), tuple(sorted(paths)))

    def _difference(self, old: str, new: str) -> tuple[Change, ...]:
        fields = split(self._git.run("diff-tree", "-r", "-z", "--no-renames", old, new))
        changes = []
        for facts, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, _ = facts[1:].split()
            changes.append(
                Change(path, content_name(old_mode, old_id), content_name(new_mode, new_id))
            )
        return tuple(changes)

    def _edited(self, tree: str | None, contents: Iterable[tuple[str, str | None]]) -> str:
        with self._git.scratch_index() as index:
            if tree:
                self._git.run("read-tree", tree, GIT_INDEX_FILE=index)
            self._git.edit_index(index, contents)
            return self._git.line("write-tree", "--missing-ok", GIT_INDEX_FILE=index)

    def _commit(self, tree: str, message: str, parent: str = "") -> str:
        who = f"depute <depute@localhost> {int(time.time())} +0000"
        parents = f"parent {parent}\n" if parent else ""
        text = f"tree {tree}\n{parents}author {who}\ncommitter {who}\n\n{message}\n"
        return self._git.contents.put(text.encode(), kind=b"commit")

    def _shelve(self, name: str, work: Work) -> None:
        """The ref's last commit is the work, so `git cherry-pick` takes it. Earlier work of the
        same name stays in its history."""
        if self._shelved(name) == work:
            return
        began = f"The workspace when run {name} began"
        base = self._commit(self.placed(work.base), began, self._tip(name))
        tip = self._commit(self.placed(work.tree), f"The work of run {name}", base)
        pack = self._git.run(
            "pack-objects", "-q", "--revs", "--local", "--stdout", feed=f"{tip}\n".encode()
        )
        self._git.in_repository("unpack-objects", "-q", feed=pack)
        self._git.in_repository("update-ref", "--no-deref", SHELF + name, tip)

    def _shelved(self, name: str) -> Work | None:
        if not (tip := self._tip(name)):
            return None
        folder = self._index.prefix
        return Work(*self._git.line("rev-parse", f"{tip}^:{folder}", f"{tip}:{folder}").split())

    def _tip(self, name: str) -> str:
        listing = self._git.in_repository("for-each-ref", "--format=%(objectname)", SHELF + name)
        return listing.decode().strip()


def _inside(path: str) -> str:
    """A name that a tree can hold, for a file in an added folder or in `.git`."""
    return "/".join(
        "[.git]" if part.lower() == ".git" else part for part in path.split("/") if part
    )
