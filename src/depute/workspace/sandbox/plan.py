"""Decides what a sandboxed program sees of this machine."""

import os
import pwd
import re
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from glob import escape, glob
from hashlib import sha256
from pathlib import Path

from msgspec import Struct

from depute.core.config import Config
from depute.core.errors import ToolError
from depute.core.files import below, expand_user
from depute.core.tool import View
from depute.workspace.sandbox import bubblewrap, home
from depute.workspace.sandbox.layout import Layout
from depute.workspace.sandbox.repository import veil_history
from depute.workspace.sandbox.survey import Finding, Tree, tree_at
from depute.workspace.versions.git import Repository, read_line

MOUNTS = sys.platform == "linux"  # elsewhere a folder cannot be shown at another path
MAX_MOUNTS = 2000
_CREDENTIAL = (
    r"(?i)(_|^)(TOKEN|API_?KEY|SECRET_ACCESS_KEY|CLIENT_SECRET|AUTHTOKEN)$|^DEPUTE_DATABASE_URL$"
    r"|^(SSH_AUTH_SOCK|DBUS_SESSION_BUS_ADDRESS|XDG_(RUNTIME_DIR|CACHE_HOME)|OTEL_\w+_HEADERS)$"
)


def without_credentials(env: Mapping[str, str], network: bool) -> dict[str, str]:
    dropped = re.compile(_CREDENTIAL if network else f"{_CREDENTIAL}|^(HTTPS?|ALL)_PROXY$")
    return {name: value for name, value in env.items() if not dropped.search(name)}


class Site(Struct, frozen=True, kw_only=True):
    """A folder that commands run in, and its surroundings."""

    root: Path
    config: Config
    env: Mapping[str, str]
    home: Path
    user_home: Path | None
    mount: Path | None = None  # where a worktree is shown: at the workspace's path
    borrowed: Sequence[str] = ()  # the folders of that path that are visible in it


def cache_folder(home: Path, workspace: str | Path) -> str:
    return f"{os.path.realpath(home)}/cache/{sha256(os.fsencode(workspace)).hexdigest()[:16]}"


class Planner:
    """It reads the disk, so call it from a thread."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._trees: dict[str, Tree] = {}
        self.root = os.path.realpath(site.root)
        self.workspace = os.path.realpath(site.mount or site.root)
        self.cwd = self.workspace if MOUNTS else self.root
        self._borrowed = [name for name in site.borrowed if not name.startswith(".git/")]

    def plan(self, view: View, temp: str, *, read_only: bool, network: bool) -> Layout:
        site = self._site
        if self.root == "/":
            raise ToolError("The sandbox cannot have / as its workspace. Choose a folder with -C.")
        layout = Layout(self.cwd, self._environment(temp, network), network)
        self._cover_machine(layout, temp)
        shared = self._paths(site.config.permissions.add_dirs)
        repository = Repository.around(self.root)
        # The rest of a repository that the workspace is only part of, unless it is a home folder.
        around = Repository.around(self.workspace)
        above = [around.top] if around and around.top not in (self.workspace, *self._homes) else []
        for path in (*above, *self._paths(site.config.sandbox.readable)):
            layout.add("read", path)
        for path in self.writable:
            layout.add("read" if read_only else "write", path)
        layout.add("read" if read_only else "write", self.cwd, self.root)
        for name in self._borrowed:
            if os.path.isdir(source := f"{self.workspace}/{name}"):
                layout.add("read" if read_only else "borrow", f"{self.cwd}/{name}", source)
        self._show_what_programs_need(layout)
        if repository:
            self._show_repository(layout, repository)
        skills = [path for path in self._skills if layout.covers(path)]
        for path in skills:
            layout.add("read", path)
        self._apply_view(layout, view, [*above, *shared, *skills])
        if MOUNTS and repository and around:
            # From the workspace, since a worktree has the history of files that it was not given.
            found = (one.path for one in self.survey(view, self.workspace) if one.hidden)
            names = [os.path.relpath(f"{self.workspace}/{name}", around.top) for name in found]
            veil_history(layout, repository, names, os.path.dirname(temp))
        for path in (os.path.realpath(site.home), *(bubblewrap.host_sockets() if MOUNTS else ())):
            if path not in layout.mounts:
                layout.hide(path)
                layout.pin(path)
        if len(layout.mounts) > MAX_MOUNTS:
            raise ToolError(
                f"The sandbox can hide or protect at most {MAX_MOUNTS:,} separate paths, and the "
                f"rules match {len(layout.mounts):,}. Deny whole folders instead of their files."
            )
        return layout

    def survey(self, view: View, folder: str, prefix: str = "") -> tuple[Finding, ...]:
        if folder not in self._trees:
            self._trees[folder] = tree_at(folder)
        return self._trees[folder].survey(view, prefix)

    @property
    def writable(self) -> list[str]:
        """The folders besides the workspace that settings let commands write."""
        site = self._site
        paths = self._paths((*site.config.permissions.add_dirs, *site.config.sandbox.writable))
        return [path for path in paths if not (site.mount and below(self.workspace, path))]

    @cached_property
    def _cache(self) -> str:
        os.makedirs(self._site.home, 0o700, exist_ok=True)
        return cache_folder(self._site.home, self.workspace)

    @cached_property
    def _homes(self) -> list[str]:
        """The one that commands call home comes first. The account's is covered whatever it is."""
        named = [self._site.env.get("HOME"), self._site.user_home]
        try:
            named.append(pwd.getpwuid(os.getuid()).pw_dir)
        except KeyError:  # a container's user may have no account
            named.append(None)
        real = dict.fromkeys(os.path.realpath(path) for path in named if path)
        return [path for path in real if os.path.isdir(path) and path not in ("/", "/tmp")]

    @cached_property
    def _skills(self) -> list[str]:
        """The user's own skills, whose instructions often say to run a script beside them."""
        folders = [f"{self._site.home}/skills", "~/.agents/skills", "~/.claude/skills"]
        links = (path for top in self._paths(folders) for path in glob(f"{escape(top)}/*/"))
        linked = (path for path in links if os.path.isfile(f"{path}SKILL.md"))
        real = sorted(set(self._paths([*folders, *linked])))
        return [path for path in real if os.path.dirname(path) not in real]

    def _paths(self, names: Sequence[str]) -> list[str]:
        expanded = (expand_user(name, self._site.user_home) or name for name in names)
        real = (os.path.realpath(os.path.join(self.workspace, name)) for name in expanded)
        return [path for path in real if os.path.exists(path)]

    def _environment(self, temp: str, network: bool) -> dict[str, str]:
        env = without_credentials(self._site.env, network)
        env["TMPDIR"] = "/tmp" if MOUNTS else temp
        env.setdefault("UV_LINK_MODE", "copy")  # the cache is on another mount
        if not MOUNTS:
            env |= {"XDG_CACHE_HOME": f"{self._cache}/cache"}
            env |= {"npm_config_cache": f"{self._cache}/npm"}
        if ".venv" in self._site.borrowed:
            env["UV_NO_SYNC"] = "1"  # else uv rebuilds the project, which needs the network
        return env

    def _cover_machine(self, layout: Layout, temp: str) -> None:
        """Empty the folders that hold sockets and credentials."""
        for path in ("/run", "/var/tmp", *self._homes):
            if os.path.isdir(path) and not os.path.islink(path):
                layout.add("empty", path)
        if os.getuid() == 0:
            layout.hide("/etc/shadow")
            layout.hide("/etc/ssh")
        layout.add("write", "/tmp", temp)
        for folder in self._homes:
            home.furnish(layout, folder, self._cache, caches=folder == self._homes[0])

    def _show_what_programs_need(self, layout: Layout) -> None:
        home.show_toolchains(layout, self._homes)
        if layout.network:
            layout.show(os.path.realpath("/etc/resolv.conf"))
            for name, path in layout.env.items():
                if re.search(r"CERT|CA_?(INFO|BUNDLE)", name) and path.startswith("/"):
                    layout.show(path)

    def _show_repository(self, layout: Layout, repository: Repository) -> None:
        if self.cwd == self.root:
            if not below(self.root, repository.common_dir):
                layout.add("read", repository.common_dir)
        elif repository.top != self.root:  # the worktree of a folder within a repository
            top = self.cwd.removesuffix(self.root.removeprefix(repository.top))
            if os.path.isdir(f"{top}/.git"):
                layout.add("read", f"{top}/.git", repository.git_dir)
            else:
                layout.add("read", top, repository.top)
        lender = f"{repository.common_dir}/objects"
        for _ in range(6):  # as deep as git follows them
            lender = read_line(f"{lender}/info/alternates")
            if not (lender.startswith("/") and lender.endswith("/objects")):
                break
            if os.path.isdir(lender):
                layout.add("read", os.path.normpath(lender))

    def _apply_view(self, layout: Layout, view: View, others: list[str]) -> None:
        found = [(f"{self.cwd}/{one.path}", one) for one in self.survey(view, self.root)]
        if self._borrowed:
            inside = tuple(f"{name}/" for name in self._borrowed)
            lent = (o for o in self.survey(view, self.workspace) if o.path.startswith(inside))
            found += [(f"{self.cwd}/{one.path}", one) for one in lent]
        for folder in others:
            outer = ((f"{folder}/{o.path}", o) for o in self.survey(view, folder, f"{folder}/"))
            found += [(path, one) for path, one in outer if not below(self.cwd, path)]
        for pattern in view.denied_elsewhere():
            named = (p for p in glob(pattern, include_hidden=True) if not below(self.cwd, p))
            found += [(p, Finding(p, view.hides(p), True)) for p in named]

        # Hiding goes first and from the top, so that no mount opens a way into a hidden folder.
        targets = [(self._resolve(layout, path.rstrip("/")), path, one) for path, one in found]
        targets.sort(key=lambda item: (not item[2].hidden, item[0]))
        for target, path, finding in targets:
            if below(target, self.cwd) or target.startswith(("/dev/", "/proc/")):
                continue  # a link to something that every program needs
            if finding.hidden:
                layout.hide(target)
                layout.hidden.append(below(self.cwd, target) or path)
            else:
                layout.protect(target)
        for target, path, finding in targets:
            if finding.placed or target != path:
                layout.pin(target)

    def _resolve(self, layout: Layout, path: str) -> str:
        """Where a path leads inside the sandbox."""
        if not (found := layout.behind(path)):
            return os.path.realpath(path) if not below(self.cwd, path) else path
        real = os.path.realpath(found.source)
        if real == found.source:
            return path
        inner = below(self.root, real)
        return os.path.normpath(f"{self.cwd}/{inner}") if inner else real
