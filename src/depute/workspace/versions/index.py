"""A private git index of one folder. It tells quickly which files may differ from it."""

import glob
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from depute.core.errors import WorkspaceError
from depute.workspace.versions.contents import look, stamp
from depute.workspace.versions.git import Git, Repository, content_name, joined, split

DEPENDENCY_FOLDERS = (".venv", "node_modules")
# Never anybody's work, even where no ignore rule says so.
NEVER_WORK = (*DEPENDENCY_FOLDERS, "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")
_PLAIN = (b"H 100", b"H 120")  # a file or a link that git does look at
_SECOND = 10**9

Hides = Callable[[str], bool]


class Index:
    def __init__(self, git: Git, root: str, path: str, top: str | None = None) -> None:
        """With `top`, the folder is a worktree, and its checkout writes the index."""
        self.git = git
        self.root = root
        self.path = path
        self.excluded: Sequence[str] = ()  # paths to ignore whatever the rules say
        self._top = top
        self._settled = False
        self._their_stamp = ""
        self._checked_out = 0  # when, for as long as git could miss a write of that same second
        self._suspects: dict[str, str | None] = {}  # written since, whatever git says
        self._hidden: dict[Hides, list[str]] = {}
        self._last_tree: tuple[object, str] = (None, "")

    @cached_property
    def repository(self) -> Repository | None:
        """The user's, unless it ignores the whole folder or names its objects by SHA-256."""
        found = self.git.repository
        if not found or not self.git.program:
            return None
        config = Path(found.common_dir, "config")
        if config.is_file() and b"objectformat = sha256" in config.read_bytes().lower():
            return None
        folder = os.path.relpath(self.git.workspace, found.top)
        ignored = folder != "." and self.git.run(
            *("check-ignore", "--no-index", f"./{folder}"),
            cwd=found.top,
            accept=(0, 1),
            GIT_WORK_TREE=found.top,
        )
        return None if ignored else found

    def look_for_repository(self) -> None:
        """`git init` may have been run since the session began."""
        if not self.repository and not self.git.repository and Repository.at(self.root):
            del self.repository, self.git.repository
            self.git.set_up(again=True)

    @cached_property
    def top(self) -> str:
        return self._top or (self.repository.top if self.repository else self.root)

    @cached_property
    def prefix(self) -> str:
        return "" if self.top == self.root else os.path.relpath(self.root, self.top) + "/"

    def run(self, *arguments: str, feed: bytes = b"") -> bytes:
        return self.git.run(
            *arguments,
            feed=feed,
            cwd=self.root,
            GIT_WORK_TREE=self.top,
            GIT_INDEX_FILE=self.path,
        )

    def check_out(self, tree: str) -> None:
        """Write a tree's files into the empty folder.

        Git compares times by the second, so it would reread every file of that last second at
        each look. Dating the index ahead stops that, and `_fresh_writes` compares exact times.
        """
        self.git.run(
            *("read-tree", "-u", f"--prefix={self.prefix}" if self.prefix else "-m", tree),
            cwd=self.top,
            GIT_WORK_TREE=self.top,
            GIT_INDEX_FILE=self.path,
        )
        self._checked_out, self._settled = os.stat(self.path).st_mtime_ns, True
        _date_ahead(self.path)

    def seed(self) -> list[str]:
        """Start from the user's index, which spares reading the files that it has hashed.

        Returns the tracked files whose entries cannot be trusted, and were dropped.
        """
        if not self.git.program:
            return []
        self.git.set_up()
        for leftover in (f"{self.path}.lock", *(() if self._top else (self.path,))):
            Path(leftover).unlink(missing_ok=True)
        if self._top and not self._checked_out:  # left by a crash: have git distrust every time
            os.utime(self.path, (1, 1))
        if self._top or not self.repository:
            return []
        try:
            for shared in Path(self.repository.git_dir).glob("sharedindex.*"):
                shutil.copy2(shared, self.git.contents.git_dir)
            self._their_stamp = stamp(os.stat(theirs := f"{self.repository.git_dir}/index"))
            shutil.copy2(theirs, self.path)
            doubtful = self._doubtful_entries()
            self.remove(doubtful)
        except (OSError, WorkspaceError):
            Path(self.path).unlink(missing_ok=True)
            return []
        return doubtful

    def newly_forced(self) -> list[str]:
        """The files that the user tracks in spite of ignore rules, if their index has changed."""
        if self._top or not self.repository:
            return []
        theirs = f"{self.repository.git_dir}/index"
        if not (status := look(theirs)) or self._their_stamp == stamp(status):
            return []
        self._their_stamp = stamp(status)
        listing = self.git.run(
            *("ls-files", "-z", "-c", "-i", *self.ignore_rules()),
            cwd=self.root,
            accept=(0, 128),
            GIT_WORK_TREE=self.top,
            GIT_INDEX_FILE=theirs,
        )
        return list(set(split(listing)).difference(split(self.run("ls-files", "-z"))))

    def _doubtful_entries(self) -> list[str]:
        """Submodules, conflicts, entries that git is told not to look at, and files that a filter
        or a line-end conversion made differ from their objects."""
        with ThreadPoolExecutor(1) as beside:
            filtered = beside.submit(self._filtered)
            # Each entry is "H MODE ID STAGE\tNAME", in columns of fixed width.
            entries = self.run("ls-files", "-z", "-s", "-v").split(b"\0")[:-1]
            keys = b"\n".join([entry[9:49] for entry in entries])
            sizes = beside.submit(
                self.git.run, "cat-file", "--buffer", "--batch-check=%(objectsize)", feed=keys
            )
            on_disk = [s and s.st_size for s in _statuses(self.root, [e[52:] for e in entries])]
        return filtered.result() + [
            os.fsdecode(entry[52:])
            for entry, size, real in zip(entries, sizes.result().splitlines(), on_disk, strict=True)
            if not (entry.startswith(_PLAIN) and entry[50:51] == b"0")
            or not (real and size == b"%d" % real)
        ]

    def _filtered(self) -> list[str]:
        """A filter may keep a file's size, so these are never trusted. Listing them runs none."""
        assert self.repository
        listing = self.git.run(
            *("ls-files", "-z", ":(exclude,attr:!filter)"),
            cwd=self.top,
            GIT_DIR=self.repository.git_dir,
            GIT_WORK_TREE=self.top,
        )
        return [name[len(self.prefix) :] for name in split(listing) if name.startswith(self.prefix)]

    def candidates(self) -> dict[str, str | None]:
        """Files that may differ from the index, each with the content that the index has."""
        if not self.git.program:
            return dict.fromkeys(self._walk())
        self._settle()
        here = ["."] if self.prefix else []
        with ThreadPoolExecutor(2) as beside:
            fresh, untracked = beside.submit(self._fresh_writes), beside.submit(self._untracked)
            fields = split(self.run("diff-files", "-z", "--relative", "--ignore-submodules", *here))
            found = fresh.result() | dict.fromkeys(untracked.result())
        for facts, name in zip(fields[::2], fields[1::2], strict=True):
            mode, _, key, *_ = facts[1:].split()
            found[name] = content_name(mode, key)
        return found

    def _fresh_writes(self) -> dict[str, str | None]:
        if since := self._checked_out:
            if time.time_ns() > since + 2 * _SECOND:  # from now on, git sees every write
                self._checked_out = 0
            entries = self.run("ls-files", "-z", "-s").split(b"\0")[:-1]
            statuses = _statuses(self.root, [entry[50:] for entry in entries])
            for entry, status in zip(entries, statuses, strict=True):
                if status and status.st_ctime_ns >= since:
                    text = os.fsdecode(entry)
                    self._suspects[text[50:]] = content_name(text[:6], text[7:47])
        return self._suspects

    def _settle(self) -> None:
        """Git rereads each file that is as new as the index, until the index is written again."""
        with suppress(FileNotFoundError):
            if not self._settled and time.time() >= int(os.stat(self.path).st_mtime) + 1.1:
                self.run("update-index", "-q", "--ignore-submodules", "--unmerged", "--refresh")
                self._settled = True

    def _untracked(self) -> list[str]:
        return self._with_nested(self.root, self.run("ls-files", "-z", "-o", *self.ignore_rules()))

    def _with_nested(self, folder: str, listing: bytes) -> list[str]:
        """Git lists a submodule or a nested repository as one name. Here its files are files."""
        names = []
        for name in split(listing):
            if not name.endswith("/"):
                names.append(name)
            elif nested := Repository.at(f"{folder}/{name[:-1]}"):
                inner = self.git.run(
                    *("ls-files", "-z", "-c", "-o", *self.ignore_rules()),
                    cwd=nested.top,
                    accept=(0, 128),
                    GIT_WORK_TREE=nested.top,
                    GIT_INDEX_FILE=f"{nested.git_dir}/index",
                )
                names += [name + each for each in self._with_nested(nested.top, inner)]
        return names

    def ignore_rules(self) -> list[str]:
        rules = ["--exclude-standard", *(f"--exclude={name}" for name in NEVER_WORK)]
        rules += [f"--exclude=/{glob.escape(self.prefix + name)}" for name in self.excluded]
        if self.repository and os.path.isfile(own := f"{self.repository.common_dir}/info/exclude"):
            rules.append(f"--exclude-from={own}")
        return rules

    def _walk(self) -> Iterable[str]:
        for folder, folders, files in os.walk(self.root):
            folders[:] = [name for name in folders if name not in (".git", *NEVER_WORK)]
            yield from (f"{folder}/{name}"[len(self.root) + 1 :] for name in files)

    def add(self, names: Collection[str]) -> None:
        """Store these files as they are now."""
        self.remove([name for name in names if name in self._suspects])
        packed = ("-c", "core.bigFileThreshold=1")  # one pack, instead of a file for each
        self._update(names, *packed, "update-index", "--add", "--remove", "--replace")

    def remove(self, names: Collection[str]) -> None:
        self._update(names, "update-index", "--force-remove")
        for name in names:
            self._suspects.pop(name, None)

    def _update(self, names: Collection[str], *command: str) -> None:
        if names:
            self._settled, self._hidden, self._last_tree = False, {}, (None, "")
            self.run(*command, "-z", "--stdin", feed=joined(names))

    def write_tree(self, hides: Hides, contents: dict[str, str | None]) -> str:
        """The tree of the entries that are not hidden, with `contents` in place of theirs."""
        if hides not in self._hidden:
            self._hidden[hides] = list(filter(hides, split(self.run("ls-files", "-z"))))
        edits = dict.fromkeys(self._hidden[hides]) | contents
        if edits == self._last_tree[0]:
            return self._last_tree[1]
        with self.git.scratch_index(like=self.path) as index:
            _date_ahead(index)
            self.git.edit_index(index, ((self.prefix + name, new) for name, new in edits.items()))
            _date_ahead(index)
            tree = self.git.line("write-tree", "--missing-ok", GIT_INDEX_FILE=index)
        if self.prefix:
            listed = self.git.line(
                "ls-tree", "--object-only", tree, f":(literal){self.prefix[:-1]}"
            )
            tree = listed or self.git.line("mktree")
        self._last_tree = edits, tree
        return tree


def _statuses(root: str, names: list[bytes]) -> Iterator[os.stat_result | None]:
    folder = os.open(root, os.O_RDONLY)  # a short path is much quicker to look up
    try:
        for name in names:
            try:
                yield os.lstat(name, dir_fd=folder)
            except OSError:
                yield None
    finally:
        os.close(folder)


def _date_ahead(index: str) -> None:
    """Git then trusts the times in it, and reads no file to be sure of them."""
    with suppress(FileNotFoundError):
        ahead = time.time_ns() + 2 * _SECOND
        os.utime(index, ns=(ahead, ahead))
