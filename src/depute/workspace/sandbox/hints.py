"""Tells a failure that the sandbox caused from the command's own."""

import os
import re

from depute.policy.view import is_secret
from depute.workspace.sandbox.layout import Layout

_NO_NETWORK = (
    r"(?i)name resolution|could not resolve|unable to resolve|name or service not known|dns error"
    r"|network is unreachable|ENOTFOUND|EAI_AGAIN|ENETUNREACH|UnknownHost|dial (tcp|udp)"
    r"|nodename nor servname|no matching distribution"
)
_NO_SERVER = r"(?i)connection refused|ECONNREFUSED|couldn't connect|could not connect"
_NO_WRITE = r"(?i:read-only file ?system|resource busy)|\bE(ROFS|BUSY)\b"
# Folders that programs look in without being told, and what they say when one is empty.
_IMPLIED = {
    ".git": r"not a git repository",
    "node_modules": r"MODULE_NOT_FOUND|Cannot find (module|package)|: not found",
    ".venv": r"No module named|command not found",
}
_NOT_EMPTY = r"(?i)not (an )?empty|files that could conflict|\.mcp\.json.*directory"
_ABSENT = r"(?i)no such file|not found|ENOENT|cannot connect|permission denied|not permitted"


def explain(command: str, output: str, layout: Layout, read_only: bool) -> str:
    lines = [line[:500] for line in output[-20_000:].splitlines()]
    absent = "\n".join(line for line in lines if re.search(_ABSENT, line))
    for name in layout.hidden:
        implied = _IMPLIED.get(base := os.path.basename(name))
        if base in absent or (implied and re.search(implied, "\n".join(lines))):
            if read_only or not is_secret(name):
                return f"The sandbox hides {name}, which this run may not read."
            return f'The sandbox hides {name} as a secret. access="host" asks the user for it.'
    silent = not lines and re.search(r"\bgit stash\s*($|-|push|save)", command)  # it gives no cause
    if re.search(_NO_WRITE, text := "\n".join(lines)) or silent:
        if read_only:
            return "The sandbox gave this command the workspace read-only."
        return (
            "The sandbox lets commands write only $TMPDIR and the workspace, less .git, settings "
            'and protected files. If this write is needed, run it again with access="host".'
        )
    if read_only:
        return ""
    if not layout.network and re.search(_NO_NETWORK, text):
        return 'The sandbox has no network. If it is needed, run this again with access="network".'
    if not layout.network and re.search(_NO_SERVER, text):
        return (
            "The sandbox reaches only servers that this run has started with background=true. "
            'For any other, run this again with access="network".'
        )
    if re.search(_NOT_EMPTY, text):
        return (
            "While a command runs, the sandbox keeps empty folders such as .git and .depute in the "
            'workspace. If they are in the way, use a subfolder or access="host".'
        )
    for path in re.findall(r"/[\w.@+/-]*\w", absent)[:50]:
        if layout.covers(os.path.realpath(path)):
            return f'The sandbox hides {path}. If it is needed, run this again with access="host".'
    return ""
