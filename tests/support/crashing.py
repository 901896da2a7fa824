"""`python crashing.py FOLDER N ARGUMENTS…` runs depute, and kills it at its Nth step in FOLDER.

A step is a rename or a removal of a file there. With `/`, the start of a program counts too.
"""

import itertools
import os
import signal
import sys

from depute.cli.main import main

folder, fatal = sys.argv.pop(1), int(sys.argv.pop(1))
steps = itertools.count(1)


def count(event, arguments):
    if event in ("os.rename", "os.remove") or (event == "subprocess.Popen" and folder == "/"):
        where = str(arguments[0])
        if where.startswith(folder) and next(steps) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)


sys.addaudithook(count)
main()
