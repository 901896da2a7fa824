import shutil
import sys


def output_width() -> int:
    """The columns that a table may fill. A pipe has room for all of it."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 1000
