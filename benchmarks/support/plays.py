"""What the scripted model does. Each play takes the turn, then the words that follow its name."""

from benchmarks.support.projects import file_name
from benchmarks.support.protocols import Say, call, words

REPORT = Say(f"It is at {file_name(0)}:1. ") + words(20)


def read(turn, turns=1, *_):
    return call("Read", file_path=file_name(turn % 100)) if turn < int(turns) else REPORT


def talk(turn, tokens, *_):
    """Half in the arguments of a call, half in the report."""
    half = words(int(tokens) // 2)
    return half if turn else call("TodoWrite", todos=[{"content": half.text, "status": "pending"}])


def fan(turn, width, levels=1):
    """A tree with `width` children under each parent. Its leaves read three files."""
    agent, task = (
        ("lead", f"fan {width} {int(levels) - 1}") if int(levels) > 1 else ("explorer", "read 3")
    )
    one = call("Agent", subagent_type=agent, prompt=f"Play {task}")
    return REPORT if turn else Say(calls=one.calls * int(width))


def spread(turn, items):
    arguments = {"prompt": "Play read 1 {item}", "items": list(range(int(items)))}
    return REPORT if turn else call("AgentMap", subagent_type="explorer", **arguments)


def command(turn, turns, *_):
    return call("Bash", command=f"echo {turn} > made.txt") if turn < int(turns) else REPORT


def linger(turn):
    """Leaves a command in the background, and waits on another."""
    return call("Bash", command="sleep 600", background=not turn)


def search(turn):
    return REPORT if turn else call("Grep", pattern="rare_name") + call("Glob", pattern="**/*.ts")


def writers(turn, items):
    arguments = {"prompt": "Play write {item}", "items": list(range(int(items)))}
    isolated = {"isolation": "worktree", "check": "test -s made/{item}.txt"}
    return REPORT if turn else call("AgentMap", subagent_type="general", **arguments, **isolated)


def write(turn, name):
    return REPORT if turn else call("Write", file_path=f"made/{name}.txt", content=f"{name}\n")


_ALL = read, talk, fan, spread, command, linger, search, writers, write
PLAYS = {play.__name__: play for play in _ALL}
