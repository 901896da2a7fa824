"""The sandbox on Linux."""

import os
import subprocess
from collections.abc import Mapping
from functools import cache

from msgspec import Struct

from depute.core.errors import ToolError
from depute.core.files import AnyPath
from depute.workspace.programs.process import PIPE, Process, installed, spawn
from depute.workspace.sandbox.layout import Layout

_SYSTEM = "/usr/bin:/bin:/usr/local/bin"
_APPARMOR = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
_ISOLATED = ("--die-with-parent", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL")
_MACHINE = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")


def problem(env: Mapping[str, str], workspace: AnyPath) -> str | None:
    if not (bwrap := _find("bwrap", env.get("PATH"), os.fspath(workspace))):
        return (
            "bubblewrap is not installed. Install it with `sudo apt install bubblewrap`, "
            "or the same package from dnf or pacman."
        )
    if not (error := _failure(bwrap)):
        return None
    if os.path.exists(_APPARMOR):
        return (
            f"bubblewrap cannot run ({error}). AppArmor restricts it, as on Ubuntu 24.04. Allow it "
            "with: echo 'abi <abi/4.0>, profile bwrap "
            f"{bwrap} flags=(unconfined) {{ userns, }}' | sudo tee /etc/apparmor.d/bwrap "
            "&& sudo apparmor_parser -r /etc/apparmor.d/bwrap."
        )
    return (
        f"bubblewrap cannot run ({error}). It needs user namespaces, which containers usually "
        "forbid; on a host, allow them with `sudo sysctl user.max_user_namespaces=15000`."
    )


@cache
def _find(program: str, path: str | None, workspace: str) -> str | None:
    return installed(program, {"PATH": _SYSTEM if path is None else path}, workspace)


@cache
def _failure(bwrap: str, *options: str) -> str:
    argv = [bwrap, *_ISOLATED, "--unshare-net", *_MACHINE, *options, "/bin/sh", "-c", ":"]
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
    return (said or f"exit code {done.returncode}") if done.returncode else ""


def _program(name: str, layout: Layout) -> str:
    path = _find(name, _SYSTEM, layout.cwd) or _find(name, layout.env.get("PATH"), layout.cwd)
    if not path:
        raise ToolError(f"The sandbox needs `{name}` for this, and it is not installed.")
    return path


def wrap(layout: Layout, loopback: "Loopback | None" = None) -> list[str]:
    """The words to put before a program's own. `loopback` is a network to join."""
    bwrap = _program("bwrap", layout)
    argv = [bwrap, *_ISOLATED, *_MACHINE]
    if loopback and not layout.network:
        argv[:0] = loopback.enter
    elif not layout.network:
        argv.append("--unshare-net")
    if os.getuid() == 0 and os.stat(layout.mounts[layout.cwd].source).st_uid != 0:
        # Root in a container, on a user's checkout. Read-only mounts hold all the same.
        argv += ["--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_FOWNER"]
    if layout.nests and os.getuid() == 0:
        argv += ["--cap-add", "CAP_SETFCAP"]  # root, unlike a user, needs it for a user namespace
    seal = []
    for path, mount in layout.ordered():
        if mount.kind == "empty":
            argv += ["--tmpfs", path]
            seal += ["--remount-ro", path]
        elif mount.kind == "mask":
            argv += ["--ro-bind", "/dev/null", path]  # a device, which this mount will not open
        elif mount.kind == "borrow" and _has_overlays(bwrap):
            argv += ["--overlay-src", mount.source, "--tmp-overlay", path]
        else:
            argv += ["--bind" if mount.kind == "write" else "--ro-bind", mount.source, path]
    return [*argv, *seal, "--chdir", layout.cwd, "--"]


def _has_overlays(bwrap: str) -> bool:
    return not _failure(bwrap, "--overlay-src", "/usr/bin", "--tmp-overlay", "/usr/bin")


class Loopback(Struct):
    """A private network that several commands share, for as long as an idle process holds it."""

    holder: Process
    enter: list[str]

    @classmethod
    async def open(cls, layout: Layout) -> "Loopback":
        nsenter, bwrap = _program("nsenter", layout), _program("bwrap", layout)
        argv = [bwrap, "--die-with-parent", "--unshare-net", "--ro-bind", "/", "/"]
        holder = await spawn([*argv, "/bin/sh", "-c", "echo $$; read _"], env={}, stdin=PIPE)
        try:
            if not (line := await holder.stdout.readline()):
                said = (await holder.stderr.read()).decode(errors="replace").strip()
                raise ToolError(f"The sandbox cannot make a network for this run: {said}")
            enter = [nsenter, f"--target={int(line)}", "--net"]
            if os.readlink(f"/proc/{int(line)}/ns/user") != os.readlink("/proc/self/ns/user"):
                enter += ["--user", "--preserve-credentials"]
        except BaseException:
            await holder.stop()
            raise
        return cls(holder, enter)


def host_sockets() -> set[str]:
    """A read-only mount does not stop a program from connecting to a socket in it."""
    with open("/proc/net/unix", "rb") as table:
        paths = {row[row.index(b" /") + 1 : -1] for row in table if b" /" in row}
    return {os.path.realpath(os.fsdecode(path)) for path in paths}
