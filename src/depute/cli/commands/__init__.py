"""One module for each subcommand, with `configure(parser)` and `async main(args) -> int`."""
