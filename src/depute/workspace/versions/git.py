"""Git, run on a repository of the session's own.

That repository borrows the objects of the user's, and nothing else. So the user's index and
branches are never written, and the hooks, filters and monitors that it configures never run.
All of this blocks: call it through `threads.offload`.
"""

import os
import shutil
import subprocess
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from depute.core.errors import WorkspaceError
from depute.core.files import write_atomic
from depute.workspace.programs.process import installed
from depute.workspace.versions.contents import STAMP, Contents, object_id

# These override the user's global settings, which are read for the sake of their ignore rules.
_CONFIG = """\
[core]
    repositoryFormatVersion = 0
    fileMode = true
    symlinks = true
    ignoreStat = false
    trustCtime = true
    checkStat = default
    splitIndex = false
    sparseCheckout = false
    untrackedCache = false
    quotePath = false
    compression = 1
[checkout]
    workers = 0
"""
_RAW_BYTES = "* -text -filter -ident !eol !working-tree-encoding !merge !diff\n"
_NO_PROGRAMS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false")


class Repository(Struct, frozen=True):
    """The user's repository, found without running git in it."""

    top: str
    git_dir: str
    common_dir: str  # differs from `git_dir` in a linked worktree

    @staticmethod
    def at(folder: str) -> "Repository | None":
        git_dir = os.path.join(folder, ".git")
        if os.path.isfile(git_dir):
            git_dir = os.path.join(folder, read_line(git_dir).removeprefix("gitdir: "))
        common_dir = os.path.realpath(os.path.join(git_dir, read_line(f"{git_dir}/commondir")))
        if not (os.path.isfile(f"{git_dir}/HEAD") and os.path.isdir(f"{common_dir}/objects")):
            return None
        return Repository(folder, os.path.realpath(git_dir), common_dir)

    @staticmethod
    def around(folder: str) -> "Repository | None":
        found = (Repository.at(str(top)) for top in (Path(folder), *Path(folder).parents))
        return next(filter(None, found), None)


def read_line(path: str) -> str:
    try:
        return os.fsdecode(Path(path).read_bytes()).rstrip("\r\n")
    except OSError:
        return ""


def split(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def joined(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\0" for item in items))


def content_name(mode: str, key: str) -> str | None:
    return None if mode == "000000" else f"{mode}:{key}"


class Git:
    def __init__(
        self, contents: Contents, workspace: str, env: Mapping[str, str], user_home: Path | None
    ) -> None:
        self.contents = contents
        self.workspace = workspace
        self.program = installed("git", env, workspace)
        self._env = {name: env[name] for name in ("PATH", "XDG_CONFIG_HOME") if name in env}
        self._env |= {"LC_ALL": "C", "GIT_ALLOW_PROTOCOL": "", "GIT_DIR": contents.git_dir}
        if user_home:
            self._env["HOME"] = str(user_home)
        self._ready = False
        self._setting_up = threading.Lock()

    @cached_property
    def repository(self) -> Repository | None:
        return Repository.around(self.workspace)

    def run(
        self,
        *arguments: str,
        feed: bytes = b"",
        cwd: str | None = None,
        accept: tuple[int, ...] = (0,),
        **variables: str,
    ) -> bytes:
        """`variables` are git's own, such as GIT_INDEX_FILE."""
        if not self.program:
            raise WorkspaceError("git is not installed")
        self.set_up()
        done = subprocess.run(
            [self.program, *_NO_PROGRAMS, *arguments],
            input=feed,
            capture_output=True,
            cwd=cwd or self.contents.git_dir,
            env=self._env | variables,
            start_new_session=True,  # Ctrl-C must not stop it half-way
        )
        if done.returncode not in accept:
            raise WorkspaceError(f"git failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    def line(self, *arguments: str, **variables: str) -> str:
        return os.fsdecode(
            self.run(*arguments, feed=b"", cwd=None, accept=(0,), **variables)
        ).strip()

    def in_repository(
        self, *arguments: str, feed: bytes = b"", accept: tuple[int, ...] = (0,)
    ) -> bytes:
        """Run in the user's repository: only to read refs, and to keep unmerged work there."""
        if not self.repository:
            raise WorkspaceError("the workspace is not in a git repository")
        return self.run(*arguments, feed=feed, accept=accept, GIT_DIR=self.repository.git_dir)

    @cached_property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, self.line("version").split()[2].split(".")[:2]))

    def set_up(self, again: bool = False) -> None:
        with self._setting_up:
            if self._ready and not again:
                return
            files = {"config": _CONFIG, "info/attributes": _RAW_BYTES, "refs/heads/.keep": ""}
            if self.repository:
                files["objects/info/alternates"] = f"{self.repository.common_dir}/objects\n"
            os.makedirs(self.contents.store, 0o700, exist_ok=True)
            os.makedirs(f"{self.contents.git_dir}/objects", exist_ok=True)
            write_files(self.contents.git_dir, files | {"HEAD": "ref: refs/heads/main\n"})
            self._ready = True

    @contextmanager
    def scratch_index(self, like: str | None = None) -> Iterator[str]:
        self.set_up()
        path = f"{self.contents.git_dir}/index-{os.urandom(6).hex()}"
        if like and os.path.exists(like):
            shutil.copy2(like, path)
        try:
            yield path
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)

    def edit_index(self, index: str, contents: Iterable[tuple[str, str | None]]) -> None:
        entries = sorted(  # removals first
            f"{name[:6]} {object_id(name)}\t{path}" if name else f"0 {'0' * 40}\t{path}"
            for path, name in contents
        )
        if entries:
            feed = joined(entries)
            self.run("update-index", "-z", "--index-info", feed=feed, GIT_INDEX_FILE=index)

    def own(self, names: Iterable[str | None]) -> None:
        """Copy contents that are packed or borrowed into the store, where they are safe from gc."""
        stored = {name for name in names if name and not name.startswith(STAMP)}
        keys = sorted({object_id(name) for name in stored if not self.contents.has(name)})
        for start in range(0, len(keys), 500):
            output = self.run(
                "cat-file", "--batch", feed="\n".join(keys[start : start + 500]).encode()
            )
            at = 0
            while at < len(output):
                body = output.index(b"\n", at) + 1
                header, at = output[at:body].split(), body
                if header[1] == b"blob":
                    at += int(header[2]) + 1
                    self.contents.put(output[body : at - 1])


def write_files(folder: str, files: Mapping[str, str]) -> None:
    """Each is replaced whole, since another process may be reading it."""
    for name, text in files.items():
        write_atomic(f"{folder}/{name}", os.fsencode(text), follow=False, sync=False)
