"""Programs that run other programs, and how to find what they run."""

import re

from msgspec import Struct

from depute.policy.commands.words import ANY, PIPE, SOME, Words, is_dynamic, program_of


class Wrapper(Struct, frozen=True):
    valued: str = ""  # options that take the next word
    operands: int = 0  # words between the options and the command
    neutral: str | None = None  # matches its own arguments when they add no effect


class Wrapped(Struct, frozen=True):
    commands: tuple[Words, ...] = ()
    script: str | None = None  # shell text that it runs
    neutral: bool = False  # only what it runs has to be judged
    launcher: bool = False  # a rule that allows it also allows what it runs


_SUDO = Wrapper("-u -g -h -p -C -D -R -T -U -r -t --user --group --chdir --prompt")
_WRAPPERS = {
    "builtin": Wrapper(neutral=""),
    "busybox": Wrapper(),
    "chroot": Wrapper(operands=1),
    "chrt": Wrapper(operands=1),
    "command": Wrapper(neutral=""),
    "coproc": Wrapper(),
    "doas": _SUDO,
    "env": Wrapper("-u -C -a -P --unset --chdir --argv0", neutral=""),
    "exec": Wrapper("-a", neutral=""),
    "flock": Wrapper("-w -E --timeout --wait", operands=1),
    "ionice": Wrapper("-c -n --class --classdata"),
    "nice": Wrapper("-n --adjustment", neutral=r"(-n ?)?-?\d*"),
    "nohup": Wrapper(),
    "setsid": Wrapper(),
    "stdbuf": Wrapper("-i -o -e", neutral=r"(-[ioe] ?[0L] ?)*"),
    "strace": Wrapper("-e -o -p -s -u -E -P"),
    "sudo": _SUDO,
    "taskset": Wrapper(operands=1),
    "time": Wrapper("-f -o --format --output", neutral="(-p)?"),
    "timeout": Wrapper("-k -s --kill-after --signal", 1, r"(-[ks] \w+ )*[\d.]+[smhd]?"),
    "unshare": Wrapper(),
    "xargs": Wrapper(
        "-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars",
        neutral=r"((-[0rt]+|-[nLP] ?\d+|-I ?\S+|--null|--no-run-if-empty)( |$))*",
    ),
}
_LAUNCHER = Wrapper("-p -w --package --with --python --project --directory --extra --group --from")
_LAUNCHERS = {"npx", "bunx", "uvx"} | {
    *(f"{name} run" for name in ("uv", "poetry", "pdm", "pipenv", "pipx", "hatch")),
    *(f"{name} exec" for name in ("npm", "pnpm", "yarn", "bundle")),
}
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash", "fish")
_STREAMS = ("-", "/dev/stdin", "/dev/fd/0", PIPE, "/proc/self/fd/0")


def unwrap(words: Words) -> Wrapped | None:
    """None for a program that runs no other, as far as its words tell."""
    program, arguments = program_of(words), words[1:]
    by_name = words[0] == program  # ./timeout could be anything
    if program in _SHELLS:
        return _shell(arguments, by_name and program in ("sh", "bash"))
    if program in ("source", "."):
        return Wrapped(script=ANY) if arguments and _is_stream(arguments[0]) else None
    if program == "eval":
        return Wrapped(script=" ".join(arguments))
    if program == "trap":
        return Wrapped(script="".join(_split(Wrapper(), arguments)[1][:1]))
    if program == "watch":
        return Wrapped(script=" ".join(_split(Wrapper("-n --interval"), arguments)[1]))
    if program == "alias":
        return Wrapped(script="\n".join(word.partition("=")[2] + " $@" for word in arguments))
    if program in ("su", "runuser", "script", "flock") and "-c" in arguments[:-1]:
        return Wrapped(script=arguments[arguments.index("-c") + 1])
    if program in ("find", "fd"):
        return Wrapped(script=ANY) if ANY in "".join(arguments) else _actions(arguments)
    for length in (1, 2):
        if " ".join((program, *arguments[: length - 1])) in _LAUNCHERS:
            return Wrapped((_split(_LAUNCHER, words[length:])[1],), launcher=True)
    if not (wrapper := _WRAPPERS.get(program)):
        return None
    own, inner = _split(wrapper, arguments)
    if ANY in "".join(own) or (program == "env" and _splits(own)):
        return Wrapped(script=ANY)
    if not inner or (program == "command" and own in (("-v",), ("-V",))):
        return None
    neutral = wrapper.neutral is not None and re.fullmatch(wrapper.neutral, " ".join(own))
    if program == "xargs":
        inner = _fed(own, inner)
    return Wrapped((inner,), neutral=by_name and bool(neutral))


def _split(wrapper: Wrapper, arguments: Words) -> tuple[Words, Words]:
    """A wrapper's own arguments, and the command after them."""
    valued, index = wrapper.valued.split(), 0
    while index < len(arguments) and (word := arguments[index]).startswith("-"):
        index += 1
        if word == "--":
            break
        # In a cluster such as -Eu, the first letter that takes a value takes the rest.
        takers = [at for at, letter in enumerate(word) if at and f"-{letter}" in valued]
        index += word in valued or (word[:2] != "--" and takers[:1] == [len(word) - 1])
    index += wrapper.operands
    return arguments[:index], arguments[index:]


def _splits(options: Words) -> bool:
    """`env -S` cuts a string into a command by rules of its own."""
    return any(re.match(r"-[a-z0-9]*S|--s", option) for option in options)


def _shell(arguments: Words, known: bool) -> Wrapped | None:
    arguments = tuple(re.sub(r"^\+(?=\w+$)", "-", word) for word in arguments)
    own, rest = _split(Wrapper("-o -O --rcfile --init-file"), arguments)
    letters = "".join(word for word in own if re.fullmatch(r"-\w+", word))
    if "c" in letters and rest:
        return Wrapped(script=rest[0], neutral=known and own == ("-c",) and len(rest) == 1)
    if "--version" in own or "n" in letters:
        return None
    return Wrapped(script=ANY) if "s" in letters or not rest or _is_stream(rest[0]) else None


def _is_stream(word: str) -> bool:
    return word in _STREAMS or ANY in word or word == SOME


def _actions(arguments: Words) -> Wrapped | None:
    commands: list[list[str]] = []
    inside = False
    for word in arguments:
        if inside and (word == ";" or (word == "+" and SOME in "".join(commands[-1][-1:]))):
            inside = False
        elif inside:
            commands[-1].append(word.replace("{}", "./" + SOME))
        elif word in ("-exec", "-execdir", "-ok", "-okdir", "-x", "-X", "--exec", "--exec-batch"):
            commands.append([])
            inside = True
    return Wrapped(tuple(map(tuple, commands))) if commands else None


def _fed(own: Words, inner: Words) -> Words:
    """The command that xargs runs, with marks where its input goes."""
    match = re.search(r"(?:^| )(?:-[0rt]*[IJ] ?|-i|--replace=?)(\S*)", " ".join(own))
    if match and not is_dynamic(match[1]):
        inner = tuple(word.replace(match[1] or "{}", SOME) for word in inner)
    return (*inner, ANY)
