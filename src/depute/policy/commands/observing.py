"""Which commands only observe. This holds without a sandbox, so whatever is in doubt does not."""

import re
from itertools import pairwise

from depute.policy.commands.parse import Part
from depute.policy.commands.words import Words, is_dynamic, may_be_option, operands_of

TEXT_ONLY = frozenset(  # their arguments are not files
    "echo printf pwd true false : basename dirname whoami id uname nproc seq sleep which type "  # noqa: SIM905
    "tr date command".split()
)
LISTERS = frozenset(("ls", "stat", "du", "df", "realpath", "readlink", "tree", "find", "fd", "cd"))
SEARCHERS = frozenset(("grep", "egrep", "fgrep", "rg", "jq", "sed"))  # a pattern comes first
READERS = SEARCHERS | frozenset(
    "cat head tail wc nl tac rev cut paste comm cmp diff sort uniq file column od strings "  # noqa: SIM905
    "md5sum sha1sum sha256sum shasum".split()
)

# Options with which a program writes or runs something: letters, then long names.
_ACTIVE = {
    "fd": ("xXl", "--exec --exec-batch --list-details"),
    "diff": ("l", "--paginate"),
    "file": ("CzZp", "--compile --uncompress --uncompress-noreport --preserve-date"),
    "rg": ("z", "--pre --hostname-bin --search-zip"),
    "sort": ("oT", "--output --compress-program --temporary-directory"),
    "tree": ("oR", ""),
}
_FIND_ACTIONS = ("-exec", "-ok", "-delete", "-fprint", "-fls")
_LINE = r"(?:\d+|\$|/[^/\\\[\n]*/)"
_SED_PRINT = rf"(?:{_LINE}(?:,\+?{_LINE})?)?[pdq]"
_SED = rf"{_SED_PRINT}(?:; ?{_SED_PRINT})*|s/[^/\\\[\n]*/[^/\\\[\n]*/[gip]*"

_GIT_PATCHES = frozenset(("diff", "show", "blame", "grep", "cat-file", "diff-tree", "range-diff"))
_GIT_READS = _GIT_PATCHES | frozenset(
    "status log shortlog describe rev-parse rev-list ls-files ls-tree merge-base show-ref "  # noqa: SIM905
    "for-each-ref name-rev count-objects check-ignore cherry version --version".split()
)
_GIT_ACTIVE = (
    "--output --ext-diff --textconv --filters --show-signature --open-files-in-pager --help "
    "--dirty --broken --alternate-refs"
)
_GIT_OTHER_FILES = (
    "--no-index --untracked --contents --file --ignore-revs-file --exclude-from --resolve-git-dir"
)
_SELECTS = r"(?:-l|--list|--(?:no-)?(?:contains|merged)|--points-at)"
_SHAPES = r"(?:-[arv]+|--(?:all|remotes|verbose|show-current|no-color)|--(?:sort|format)=\S+)"
_REFS = rf"(?:{_SHAPES} )*(?:{_SELECTS} (?:(?:{_SHAPES}|{_SELECTS}|[^-\s]\S*) )*)?"
_GIT_LISTINGS = {  # these write, but for the forms shown; each word ends with a space
    "branch": _REFS,
    "tag": _REFS.replace("-[arv]+", r"-n\d*"),
    "remote": r"(?:-v |--verbose |get-url \w\S* )?",
    "stash": r"(?:list|show) .*",
    "reflog": r"(?:show .*|-\d+ |-n \d+ )?",
    "worktree": r"list (?:--porcelain )?",
    "config": r"(?:--local )?(?:--list |-l |--get(?:-all|-regexp)? [^-\s]\S* )",
}
# Filters as they are used in a pipe, where they open no file.
_PIPED = {
    "cat": r"(?:-n )?",
    "head": r"(?:-[nc] ?-?\d+ |-\d+ )?",
    "tail": r"(?:-[nc] ?\+?\d+ |-\d+ )?",
    "wc": r"(?:-[lwcm]+ )*",
    "sort": r"(?:-[rnuhfV]+ )*",
    "uniq": r"(?:-[cdui]+ )*",
    "cut": r"(?:-[dfc] ?\S+ )+",
    "grep": r"(?:-[ivEFwxcno]+ |-[ABCm] ?\d+ )*[^-\s]\S* ",
    "sed": r"(?:-[nE] )*[^-\s]\S* ",
}


def observes(part: Part) -> bool:
    program, arguments = part.words[0], part.words[1:]
    if part.variables:
        return False
    if program == "git":
        return _git_observes(*git_call(arguments))
    if program not in TEXT_ONLY and program not in LISTERS and program not in READERS:
        return False
    if program in _ACTIVE:
        return not _has_option(arguments, *_ACTIVE[program])
    if program == "find":
        return not any(may_be_option(one) or one.startswith(_FIND_ACTIONS) for one in arguments)
    if program == "printf":  # -v and %n set variables
        return not re.search(r"^-|%[^a-zA-Z%]*[hjlLtz]*n|[\0\1]", "".join(arguments[:1]))
    if program == "command":
        return arguments[:1] in (("-v",), ("-V",))
    if program == "date":
        return _fits(r"(?:(?:-u|-R|-I\w*|\+\S*) )*", arguments)
    if program == "uniq":  # a second file is written
        return _fits(r"(?:-[cdui]+ )*(?:[^-\s\0\1][^\s\0\1]* )?", arguments)
    if program == "sed":
        operands = operands_of(arguments)
        return (
            _fits(r"(?:-[nEr]+ )*(?:[^-\s]\S* )+", arguments)
            and not any(map(may_be_option, operands))
            and not is_dynamic(operands[0])
            and re.fullmatch(_SED, operands[0]) is not None
        )
    return True


def opens_only_what_it_names(part: Part, unrestricted: bool) -> bool:
    """Whether an observing command shows no file's content, but for what git tracks.

    Without a sandbox, `cat notes` may follow a link out and `rg key` may cross a secret file.
    Patches and deep listings count only if reading is `unrestricted` by any rule.
    """
    program, arguments = part.words[0], part.words[1:]
    if program in TEXT_ONLY:
        return not any(map(is_dynamic, arguments))
    if any(map(is_dynamic, arguments)) or program == "cd":
        return False  # another folder may be a repository whose settings run programs
    if program == "git":
        return "-C" not in arguments[: -len(git_call(arguments)[1]) - 1] and _git_stays(
            *git_call(arguments), unrestricted
        )
    if program in ("ls", "stat", "realpath", "readlink"):
        return not _has_option(arguments, "LH", "--dereference") and (
            unrestricted or not _has_option(arguments, "R", "--recursive")
        )
    if program == "find":
        return unrestricted and not {"-L", "-H", "-follow", "-files0-from"}.intersection(arguments)
    return only_filters(part)


def only_filters(part: Part) -> bool:
    """Whether it only passes on what it is piped, as `head -5` does."""
    program, arguments = part.words[0], part.words[1:]
    fixed = program in _PIPED and not any(map(is_dynamic, arguments))
    return fixed and observes(part) and _fits(_PIPED[program], arguments)


def git_call(arguments: Words) -> tuple[str, Words]:
    """The subcommand and its arguments, after the leading options that change nothing."""
    while arguments:
        if arguments[0] in ("--no-pager", "-P", "--no-optional-locks", "--literal-pathspecs"):
            arguments = arguments[1:]
        elif arguments[0] == "-C" and not is_dynamic("".join(arguments[1:2])):
            arguments = arguments[2:]
        else:
            return arguments[0], arguments[1:]
    return "", ()


def _git_observes(name: str, arguments: Words) -> bool:
    if _has_option(arguments, "O" if name == "grep" else "", _GIT_ACTIVE):
        return False
    return name in _GIT_READS or (name in _GIT_LISTINGS and _fits(_GIT_LISTINGS[name], arguments))


def _git_stays(name: str, arguments: Words, unrestricted: bool) -> bool:
    letters = {"blame": "S", "grep": "f", "ls-files": "X"}.get(name, "")
    if name == "config" or _has_option(arguments, letters, _GIT_OTHER_FILES):
        return False
    operands = operands_of(arguments)
    if name == "diff" and len(operands) == 2 and not _fits(r"(?:HEAD|\S*\w\.\.+\w).*", operands):
        return False  # outside a repository, it would compare two folders
    if unrestricted:
        return True
    if _has_option(arguments, "puUcLWv", "--patch --patch-with-stat --patch-with-raw --cc --dd"):
        return False
    summarised = r"(?:(?:--(?:stat|numstat|name-only|name-status|cached|staged)|[^-\s]\S*) )*"
    if name in ("diff", "show"):
        return _fits(summarised, arguments) and _fits(r"--(?:stat|n)[^:]*", arguments)
    brief = r"(?:(?:-\d+|-[nsb]|--(?:oneline|stat|short|graph|all|porcelain)|[^-\s]\S*) )*"
    return name not in _GIT_PATCHES and (
        name not in ("log", "stash", "reflog") or _fits(brief, arguments)
    )


def _fits(form: str, arguments: Words) -> bool:
    text = "".join(re.sub(r"\s", "_", word or "_") + " " for word in arguments)
    return len(text) < 10_000 and re.fullmatch(form, text) is not None


def _has_option(arguments: Words, letters: str, names: str) -> bool:
    """Whether one of these options may be given, in a cluster or abbreviated too."""
    for before, word in pairwise(("", *arguments)):
        given = word.partition("=")[0]
        if word == "--" and not before.startswith("-"):  # else it may be that option's value
            break
        if may_be_option(word):
            return True
        if given.startswith("--"):
            if given not in ("--", "--text", "--filter", "--exclude") and any(
                name.startswith(given) for name in names.split()
            ):
                return True
        elif given.startswith("-") and any(letter in word for letter in letters):
            return True
    return False
