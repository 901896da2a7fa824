"""Other programs' names for tools, in depute's names."""

import re
from functools import lru_cache

READ = ("Read", "Grep", "Glob")
EDIT = ("Edit", "Write", "Move", "Delete")
TOOLS = (*READ, *EDIT, "Bash", "WebFetch", "WebSearch", "Skill", "TodoWrite", "Agent")

# Spellings are compared in lower case, without spaces, hyphens and underscores.
_ALIASES = {
    "Read": "readfile readfiles readmanyfiles view viewfile viewimage notebookread fileread cat",
    "Grep": "searchfiles searchfilecontent grepsearch textsearch ripgrep rg usages listcodeusages",
    "Glob": "globfiles ls list listdir listdirectory listfiles filesearch findfiles findtestfiles",
    "Grep Glob": "search codebasesearch semanticsearch searchcodebase",
    "Read Grep Glob": "codebase",
    "Edit": "editfile multiedit notebookedit editnotebook replace patch strreplace searchreplace "
    "strreplaceeditor replacestringinfile multireplacestringinfile inserteditintofile",
    "Write": "writefile writefiles writetofile create createfile createdirectory",
    "Edit Write": "editfiles applypatch",
    "Move": "movefile rename renamefile",
    "Delete": "deletefile removefile",
    "Bash": "shell sh execute terminal powershell runcommand runcommands runshellcommand "
    "runinterminal runterminalcmd runterminalcommand terminalcommand executecommand execcommand "
    "shellcommand",
    "WebFetch": "fetch fetchwebpage fetchurl",
    "WebSearch": "googlewebsearch searchweb",
    "WebFetch WebSearch": "web",
    "Skill": "skills activateskill",
    "TodoWrite": "todo todos todoread writetodos managetodolist updateplan tasklist "
    "taskcreate taskget taskupdate",
    "Agent": "task agents subagent runsubagent customagent spawnagent",
    # Known, but with no counterpart: mostly parts of an editor.
    "": "changes problems extensions githubrepo new opensimplebrowser runtasks runtests think "
    "searchresults terminallastcommand terminalselection testfailure vscodeapi vscode runnotebooks "
    "killshell killbash bashoutput taskoutput taskstop askuserquestion question enterplanmode "
    "exitplanmode slashcommand sendmessage teamcreate teamdelete lsp savememory doomloop "
    "externaldirectory codesearch toolsearch enterworktree exitworktree croncreate crondelete "
    "cronlist listmcpresourcestool readmcpresourcetool planenter planexit",
}
# Copilot writes SET/TOOL for its own tools, and SERVER/TOOL for those of an MCP server.
_SETS = frozenset(
    {"read", "search", "edit", "execute", "web", "vscode", "agent", "runcommands", "runtasks"}
)


@lru_cache(maxsize=1)
def _table() -> dict[str, tuple[str, ...]]:
    table = {name.lower(): (name,) for name in (*TOOLS, "AgentMap", "AgentControl")}
    return table | {
        alias: tuple(names.split())
        for names, aliases in _ALIASES.items()
        for alias in aliases.split()
    }


@lru_cache(maxsize=4096)
def translate(spelling: str) -> tuple[str, ...] | None:
    """Rules in depute's names: none for a tool that depute lacks, and None for an unknown name."""
    name, bracket, pattern = spelling.partition("(")
    name = name.strip().lstrip("#")
    if bracket and not pattern.endswith(")"):
        return None
    if name.lower().startswith("mcp__"):
        return ("mcp__" + name[5:],) if re.fullmatch(r"[\w.*-]+", name) and not bracket else None
    if not bracket and (gemini := re.fullmatch(r"mcp_(?:([\w-]+)_)?\*", name)):
        return (f"mcp__{gemini[1]}__*" if gemini[1] else "mcp__*",)
    key = re.sub(r"[\s_-]", "", name.lower())
    group, slash, member = key.partition("/")
    if slash and group not in _SETS:
        if not re.fullmatch(r"[\w./-]+/[\w*-]+", name) or bracket:
            return None
        server, _, tool = name.rpartition("/")
        return (f"mcp__{server.replace('/', '_')}__{tool}",)
    if slash:
        key = group if member == "*" else member
        names = () if group == "vscode" else _table().get(key, ())
    elif key in _table():
        names = _table()[key]
    else:
        return None
    if not bracket or pattern[:-1].strip() == "*":
        return names
    patterns = pattern[:-1].split(",") if names == ("Agent",) else [pattern[:-1]]
    return tuple(f"{name}({pattern.strip()})" for name in names for pattern in patterns)


def tool_of(rule: str) -> str:
    return rule.partition("(")[0]


def split_list(text: str) -> list[str]:
    """Items parted by commas or the like, but not inside brackets: `Read, Bash(a, b)`."""
    if "(" in text:
        items = re.findall(r"(?:\((?:[^()]|\([^()]*\))*+\)|[^,;，、\n])+", text)
    else:
        items = re.split(r"[,;，、\n]", text)
    return [bare for item in items if (bare := item.strip().strip("'\"`“”‘’"))]


def split_spaced(item: str) -> list[str]:
    """`Read Grep` is two tools, but `Read File` is one, and `Microsoft Docs` is none."""
    if " " not in item or (translate(item) is not None and ") " not in item):
        return [item]
    words = re.findall(r"(?:\([^()]*\)|[^\s|])+", item)
    return words if all(translate(word) is not None for word in words) else [item]
