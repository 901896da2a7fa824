"""The sandbox on macOS. It has not been tried on a Mac.

Nothing can be mounted there, so each part of a layout is allowed or denied where it really is.
"""

import os

from depute.workspace.sandbox.layout import Layout

_PROGRAM = "/usr/bin/sandbox-exec"
_BASE = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read ipc-posix-sem ipc-posix-shm pseudo-tty file-read*)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-write-data file-ioctl (regex #"^/dev/(null|zero|ptmx|ttys[0-9]+|fd/[0-9]+)$"))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))"""
_NETWORK = """(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.networkd")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))"""
_READ = "(allow file-read* {0}) (deny file-write* {0})"
_HIDE = "(deny file-read-data file-write* {0})"
_RULES = {
    "read": _READ,
    "borrow": _READ,
    "write": "(allow file-read* file-write* {0}) (deny file-write-unlink {1})",
    "empty": _HIDE,
    "mask": _HIDE,
}


def problem() -> str | None:
    return None if os.path.exists(_PROGRAM) else f"{_PROGRAM} is missing."


def wrap(layout: Layout) -> list[str]:
    """The words to put before a program's own. Paths go as parameters, so they stay text."""
    rules = [_BASE, _NETWORK] if layout.network else [_BASE]
    argv = [_PROGRAM]
    mounts = sorted((os.path.realpath(m.source), m.kind) for m in layout.mounts.values())
    for number, (path, kind) in enumerate(mounts):  # the last rule that matches decides
        argv += ["-D", f"P{number}={path}"]
        parameter = f'(param "P{number}")'
        rules.append(_RULES[kind].format(f"(subpath {parameter})", f"(literal {parameter})"))
    return [*argv, "-p", "\n".join(rules), "--"]
