"""Options that several commands share."""

import argparse


def add_workspace(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-C", dest="workspace", metavar="DIR", default=".", help="the workspace (default: here)"
    )
