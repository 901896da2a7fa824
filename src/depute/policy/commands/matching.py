"""Command patterns. An allow rule must match for certain; a deny rule need only be able to."""

import re
import shlex
from fnmatch import fnmatchcase
from functools import lru_cache

from depute.policy.commands.parse import Part
from depute.policy.commands.words import ANY, SOME, Words, is_dynamic, program_of

_SPACE = "\2"  # within a word
_STAR = "\3"  # spelled \*, and no wildcard
_OPERATORS = frozenset(("|", "||", "&&", ">", ">>"))

# How many words name the job, for programs whose remaining arguments only adjust it.
_JOBS = {
    1: r"pytest|mypy|ruff|tsc|eslint|prettier|jest|vitest|rspec|mkdir",
    2: r"git (?:add|commit|fetch|pull|switch|status|diff|log|show)|pip3? (?:install|download)"
    r"|(?:npm|pnpm|yarn|bun) (?:install|ci|add|test)|uv (?:sync|add|lock)|make [\w-]+"
    r"|(?:cargo|go|dotnet) (?:build|test|check|clippy|vet|fmt|fetch|add|get|restore)",
    3: r"(?:npm|pnpm|yarn|bun) run [\w:-]+|uv pip install|go mod \w+"
    r"|(?:(?:uv|poetry) run|python3? -m) (?:pytest|mypy|ruff|unittest)",
    4: r"python3? -m pip install",
}


def exact_pattern(command: str) -> str:
    return command.strip().replace("*", r"\*")


def job_pattern(part: Part) -> str | None:
    """A pattern for "this, with any arguments", where that is what a user's "always" means."""
    for length, form in _JOBS.items():
        job = " ".join((part.words[0].removeprefix(".venv/bin/"), *part.words[1:length]))
        if not part.variables and len(part.words) >= length and re.fullmatch(form, job):
            return " ".join(part.words[:length]) + ":*"
    return None


def must_match(pattern: str, part: Part) -> bool:
    words = (*part.variables, *part.words)
    text = " ".join(word.replace(" ", _SPACE) for word in words)
    return any(fnmatchcase(text, glob) for glob in _globs(pattern))


def may_match(pattern: str, words: Words) -> bool:
    """Also through a path to the program, options in any place or cluster, and unknown words."""
    wanted = _words(pattern.removesuffix(":*"))
    program, arguments = program_of(words), words[1:]
    if may_match_text(pattern, " ".join((program, *arguments))):
        return True
    if not _OPERATORS.isdisjoint(wanted):  # `* | sh` speaks of a line, and not of one program
        return False
    if not wanted or not fnmatchcase(program, _glob(program_of(wanted))):
        return False
    if wanted[0].startswith("*") and len(wanted) > 1 and not any(map(is_dynamic, arguments)):
        return False
    options = [word for word in wanted[1:] if word.startswith("-")]
    operands = [word for word in wanted[1:] if not word.startswith("-")]
    return all(_has_option(arguments, one) for one in options) and _has_operands(
        arguments, operands
    )


def may_match_text(pattern: str, text: str) -> bool:
    return any(fnmatchcase(text, glob.replace(_SPACE, " ")) for glob in _globs(pattern))


@lru_cache(maxsize=1024)
def _globs(pattern: str) -> tuple[str, ...]:
    words = _words(pattern.removesuffix(":*"))
    glob = " ".join(_glob(word).replace(" ", _SPACE) for word in words)
    if pattern.endswith(":*"):  # the colon is for scripts such as `npm run test:unit`
        return glob, glob + " *", glob + ":*"
    return (glob, glob[:-2]) if glob.endswith(" *") else (glob,)


@lru_cache(maxsize=1024)
def _words(pattern: str) -> Words:
    pattern = pattern.replace(r"\*", _STAR)
    try:
        return tuple(shlex.split(pattern))
    except ValueError:
        return tuple(pattern.split())


def _glob(word: str) -> str:
    """For fnmatch, with only `*` special."""
    return re.sub(r"[\[?]", r"[\g<0>]", word).replace(_STAR, "[*]")


def _may_be(word: str, wanted: str) -> bool:
    if ANY in word:
        return True
    if SOME not in word:
        return fnmatchcase(word, _glob(wanted))
    start, end = word.partition(SOME)[0], word.rpartition(SOME)[2]
    head, tail = wanted.partition("*")[0], wanted.rpartition("*")[2]
    if "*" in wanted and start.startswith(head):
        return tail.endswith(end) or end.endswith(tail)
    return head.startswith(start) and (tail.endswith(end) or ("*" in wanted and end.endswith(tail)))


def _has_option(arguments: Words, option: str) -> bool:
    if any(_may_be(word.partition("=")[0], option) or _may_be(word, option) for word in arguments):
        return True
    letters = "".join(word for word in arguments if re.fullmatch(r"-\w+", word))
    return re.fullmatch(r"-\w{1,3}", option) is not None and set(option) <= set(letters)


def _has_operands(arguments: Words, wanted: list[str]) -> bool:
    """The first must be the subcommand; a word after an option may be that option's value."""
    skipping, after_option = False, False
    for word in arguments:
        while wanted[:1] == ["*"]:
            skipping, wanted = True, wanted[1:]
        if not wanted or ANY in word:
            return True
        if _may_be(word, wanted[0]):
            skipping, wanted = True, wanted[1:]
        elif not (skipping or after_option or word.startswith(("-", "+"))):
            return False
        after_option = word.startswith("-")
    return all(word == "*" for word in wanted)
