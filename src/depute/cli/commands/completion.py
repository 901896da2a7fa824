import argparse

import shtab

from depute.cli.main import COMMANDS, build_parser


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)
    parser.epilog = 'For bash, add to ~/.bashrc: eval "$(depute completion bash)"'


async def main(args: argparse.Namespace) -> int:
    print(shtab.complete(build_parser(list(COMMANDS)), args.shell))
    return 0
