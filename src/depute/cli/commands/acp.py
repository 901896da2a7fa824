import argparse

from depute.cli.options import add_session


def configure(parser: argparse.ArgumentParser) -> None:
    add_session(parser)


async def main(args: argparse.Namespace) -> int:
    from depute.cli.stdio import checked_arguments, serve

    arguments = checked_arguments(args)
    from depute.bridges.acp.agent import Bridge

    return await serve(Bridge(arguments))
