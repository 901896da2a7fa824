"""Ends child programs. Run as a script, it is the watchdog that does so when depute is killed.

Each child leads its own session, which, unlike a process group, `timeout` and job control
do not leave. The script imports nothing of depute, so it starts in a few milliseconds.
"""

import os
import sys

SIGKILL = 9


def _all_processes() -> list[int]:
    if sys.platform == "linux":
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    with os.popen("/bin/ps -axo pid=") as listing:
        return [int(line) for line in listing]


def kill_sessions(leaders: set[int]) -> None:
    """Kill every process in these sessions, including those that are forked meanwhile."""
    killed: set[int] = set()
    while True:
        before = len(killed)
        for pid in _all_processes():
            try:
                if pid not in killed and os.getsid(pid) in leaders:
                    os.kill(pid, SIGKILL)
                    killed.add(pid)
            except (ProcessLookupError, PermissionError):
                continue
        if len(killed) == before:
            return


def _watch() -> None:
    """Each line adds (`+`) or withdraws (`-`) a duty. The input ends when depute does.

    A duty is a session's number, or the hex of a command line that tidies up afterwards.
    """
    duties: list[bytes] = []
    for line in sys.stdin.buffer:
        (duties.append if line.startswith(b"+") else duties.remove)(line[1:-1])
    if leaders := {int(duty) for duty in duties if duty.isdigit()}:
        kill_sessions(leaders)
    for duty in {duty for duty in duties if not duty.isdigit()}:
        argv = bytes.fromhex(duty[1:].decode()).split(b"\0")
        os.spawnv(os.P_WAIT, argv[0], argv)


if __name__ == "__main__":
    _watch()
