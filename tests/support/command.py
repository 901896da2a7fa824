"""The command line, run in this process."""

from depute.cli.main import build_parser


async def command(capsys, *arguments):
    """Its exit status and standard output. Errors are raised."""
    words = list(map(str, arguments))
    args = build_parser(words[:1]).parse_args(words)
    return await args.main(args), capsys.readouterr().out
