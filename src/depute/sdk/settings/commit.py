"""A commit's agents, skills, instructions and settings, laid out as a project of their own."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from hashlib import sha256
from pathlib import Path

from depute.agents.catalogue import FOLDERS
from depute.core.errors import UsageError
from depute.workspace.programs.process import installed

MAX_FILE_BYTES = 4 << 20
MAX_FILES = 50_000
MAX_LINKS = 8  # folders that are links, one inside another

_FOLDERS = (".mcp.json/", *(f"{folder.partition('/')[0]}/" for folder in FOLDERS))


def export_commit(
    workspace: Path, ref: str, home: Path, env: Mapping[str, str]
) -> tuple[Path, str]:
    """The folder and the commit's id. Only git's objects are read, never the working tree."""
    git = _Git(workspace, env, ref)
    commit = git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    prefix = os.fsdecode(git("rev-parse", "--show-prefix")).rstrip("\n")
    tree = git("rev-parse", "--verify", f"{commit}:{prefix}").decode().strip()
    # Links may lead out of the workspace's own tree, so the commit is part of the name.
    target = home / "exports" / f"{commit[:20]}-{tree[:20]}"
    if target.is_dir():
        return target, commit
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
        target.parent.mkdir(exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=target.parent))
        try:
            for name, content in _files(git, f"{commit}:{prefix}", tree, "", MAX_LINKS):
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
            draft.rename(target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        if not target.is_dir():  # or another process was quicker
            raise UsageError(f"--config-from {ref}: {error}") from None
    return target, commit


def digest_in_commit(workspace: Path, commit: str, name: str, env: Mapping[str, str]) -> str | None:
    """The SHA-256 of a file of the workspace as the commit has it, if it does."""
    asked = os.fsencode(f"{commit}:./{name}\n")
    output = _Git(workspace, env, commit)("cat-file", "--batch", "--follow-symlinks", text=asked)
    header, _, content = output.partition(b"\n")
    return sha256(content[:-1]).hexdigest() if header.split()[1:2] == [b"blob"] else None


class _Git:
    def __init__(self, workspace: Path, env: Mapping[str, str], ref: str) -> None:
        self.workspace, self.env, self.ref = workspace, env, ref
        self.files = 0

    def __call__(self, *arguments: str, text: bytes = b"") -> bytes:
        if not (program := installed("git", self.env, self.workspace)):
            raise UsageError("--config-from needs git, which is not installed.")
        try:
            command = [program, "--no-replace-objects", *arguments]
            done = subprocess.run(
                command, cwd=self.workspace, env=self.env, input=text, capture_output=True
            )
        except OSError as error:
            raise UsageError(f"--config-from needs git: {error.strerror}.") from None
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise UsageError(
                f"--config-from {self.ref}: git cannot read that commit here ({cause}). "
                "In a shallow clone, fetch it first."
            )
        return done.stdout


def _files(git: _Git, base: str, tree: str, folder: str, links: int) -> Iterator[tuple[str, bytes]]:
    """The wanted files of `tree`, which lies at `folder`, with links followed inside the commit."""
    names = []
    for entry in git("ls-tree", "-r", "-l", "-z", "--full-tree", tree).split(b"\0")[:-1]:
        facts, _, path = os.fsdecode(entry).partition("\t")
        _, kind, _, size = facts.split()
        name = folder + path
        wanted = f"{name}/".startswith(_FOLDERS) or name.lower().endswith(".md")
        plain = "\n" not in name and not {"", ".", ".."} & set(name.split("/"))
        if wanted and plain and kind == "blob" and int(size) <= MAX_FILE_BYTES:
            names.append(name)
    git.files += len(names)
    if git.files > MAX_FILES:
        raise UsageError(f"--config-from {git.ref}: it has over {MAX_FILES:,} files to read.")
    asked = os.fsencode("".join(f"{base}{name}\n" for name in names))
    output = git("cat-file", "--batch", "--follow-symlinks", text=asked)
    at = 0
    for name in names:
        end = output.index(b"\n", at)
        header = output[at:end].split()
        at = end + 1
        if not header[-1].isdigit():  # missing
            continue
        content = output[at : at + int(header[-1])]
        at += len(content) + 1
        if header[1] == b"blob":
            yield name, content
        elif header[1] == b"tree" and links:
            yield from _files(git, base, header[0].decode(), f"{name}/", links - 1)
