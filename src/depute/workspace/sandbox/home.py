"""The home folder in the sandbox: toolchains and caches, and nothing else that it holds."""

import os
import re
from collections.abc import Iterator, Mapping

from depute.core.files import below, write_atomic
from depute.workspace.sandbox.layout import Layout

_TOOLCHAINS = (
    ".pyenv .nvm .rustup .cargo/bin .rbenv .rvm .asdf .volta .sdkman .bun .deno/bin .ghcup .opam "
    ".virtualenvs .conda/envs miniconda3 miniforge3 anaconda3 .pixi .nix-profile .local/bin "
    ".local/lib .local/pipx .local/share/uv/python .local/share/uv/tools .local/share/pipx "
    ".local/share/mise .local/share/fnm .local/share/virtualenvs .config/git/ignore "
    ".config/git/attributes .gitignore .gitignore_global .tool-versions .python-version"
)
# Always the project's own.
_CACHES = ".cache .npm"
# Downloads that a build needs offline: the user's, read-only, until the project has its own.
_DOWNLOADS = (
    ".cargo/registry .cargo/git go/pkg .m2/repository .nuget/packages .local/share/pnpm/store "
    ".cache/ms-playwright .cache/node .cache/pypoetry .cache/pre-commit"
)
# Shown without the lines that hold credentials.
_SETTINGS = (
    ".gitconfig .config/git/config .npmrc .config/pip/pip.conf .pip/pip.conf .config/uv/uv.toml "
    ".cargo/config.toml .config/go/env .config/mise/config.toml"
)
_CREDENTIAL_LINE = r"(?im)^(?![ \t]*\[).*(?:token|passw|secret|_auth|authorization|api.?key).*$"
_URL_LOGIN = r"(?<=://)[^/\s@]+@"


def furnish(layout: Layout, home: str, cache: str, *, caches: bool) -> None:
    """Fill a home folder that the layout has emptied."""
    for name in _TOOLCHAINS.split():
        layout.show(f"{home}/{name}")
    if not caches:
        return
    os.makedirs(cache, 0o700, exist_ok=True)
    for name in _CACHES.split():
        layout.add("write", f"{home}/{name}", _own(cache, name))
    for name in _DOWNLOADS.split():
        path, own = f"{home}/{name}", _own(cache, name, make=False)
        if layout.network or (os.path.isdir(own) and os.listdir(own)):
            layout.add("write", path, _own(cache, name))
        elif os.path.isdir(path):
            layout.add("read", path)
    for name in _SETTINGS.split():
        if os.path.isfile(path := f"{home}/{name}"):
            layout.add("read", path, _without_credentials(path, _own(cache, name, make=False)))


def show_toolchains(layout: Layout, homes: list[str]) -> None:
    """Whatever the list above misses, the environment and the project's interpreter point to."""
    for folder in _program_folders(layout.env, layout.cwd):
        home = next((home for home in homes if below(home, folder)), None)
        if folder in (home, "/tmp", "/run", "/var/tmp"):
            continue
        # An installation keeps lib beside bin, but a tool's own dot folder may keep its tokens.
        parent = os.path.dirname(folder)
        if parent != home and not parent.endswith("/.local") and os.path.isdir(f"{parent}/lib"):
            layout.show(f"{parent}/lib")
            for name in ("include", "share", "libexec", "pyvenv.cfg", "src", "pkg"):
                layout.show(f"{parent}/{name}")
        if layout.covers(folder):  # once it is read-only, no place for a cache can be made in it
            for path in [p for p in layout.mounts if below(folder, p) and not os.path.exists(p)]:
                del layout.mounts[path]
            layout.add("read", folder)


def _program_folders(env: Mapping[str, str], workspace: str) -> Iterator[str]:
    python = f"{workspace}/.venv/bin/python"
    folders = [folder for folder in env.get("PATH", "").split(":") if folder.startswith("/")]
    yield from dict.fromkeys(map(os.path.normpath, folders))
    # A command can rewrite this link, so it counts only if it leads to a real installation.
    real = os.path.realpath(python)
    if re.search(r"/bin/python[\d.]*$", real) and os.path.isfile(real):
        yield os.path.dirname(real)


def _own(cache: str, name: str, make: bool = True) -> str:
    """Side by side, so that no command can swap one of them for a link."""
    path = f"{cache}/{name.lstrip('.').replace('/', '-')}"
    if make and not os.path.isdir(path):
        os.makedirs(path, 0o700, exist_ok=True)
    return path


def _without_credentials(path: str, copy: str) -> str:
    changed = os.stat(path).st_ctime_ns
    if not os.path.exists(copy) or os.stat(copy).st_mtime_ns != changed:
        with open(path, encoding="latin-1") as file:
            text = re.sub(_CREDENTIAL_LINE, "", re.sub(_URL_LOGIN, "", file.read()))
        write_atomic(copy, text.encode("latin-1"), 0o600, follow=False, sync=False)
        os.utime(copy, ns=(changed, changed))
    return copy
