"""CPU time of the gate's decision, and of hiding paths from a search of 50,000 files."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from benchmarks.support.measure import row, table
from depute.core.agent import AgentSpec
from depute.core.grant import Layer
from depute.core.tool import Intent, Place
from depute.policy.grants import child_grant, root_grant
from depute.policy.judge import Policy

NAMES = [f"packages/part{n % 50}/src/module{n % 1000}/file{n}.py" for n in range(50_000)]
RULES = (
    *(f"Read(private{n}/**)" for n in range(8)),
    *(f"Edit(generated{n}/**)" for n in range(8)),
    *("Read(*.sqlite)", "Read(~/notes/**)", "Bash(git push:*)", "Bash(rm -rf:*)"),
)


def microseconds(call: Callable[[Any], object], items: Sequence[Any]) -> float:
    call(items[0])
    start = time.process_time()
    for item in items:
        call(item)
    return (time.process_time() - start) / len(items) * 1e6


def measure(deny: tuple[str, ...]) -> dict[str, float]:
    policy = Policy("edit", (), root="/project", user_home="/home/user", sandboxed=lambda: True)
    grant = child_grant(root_grant([Layer("settings", deny=deny)], None, None), AgentSpec("child"))
    judge, view = partial(policy.judge, grant), policy.view(grant)
    places = [(Place(f"/project/{name}", name, True),) for name in NAMES]
    commands = [f"cd src && pytest -q {name} 2>&1 | tail -20" for name in NAMES[:1000]]
    return {
        "judge a Read": microseconds(judge, [Intent("Read", "read", places=p) for p in places]),
        "judge an Edit": microseconds(judge, [Intent("Edit", "edit", places=p) for p in places]),
        "judge a command of 3 parts": microseconds(
            judge, [Intent("Bash", "command", command=command) for command in commands]
        ),
        "hide a path": microseconds(view.hides, NAMES),
        "protect a path": microseconds(view.protects, NAMES),
    }


if __name__ == "__main__":
    bare, ruled = measure(()), measure(RULES)
    table(
        "The gate",
        "Mean µs of CPU over 50,000 paths or 1,000 commands, all different. Target for a file: 50.",
        *("Decision", "No rules", f"{len(RULES)} deny rules"),
    )
    for label in bare:
        row(label, bare[label], ruled[label])
