"""Finding what a command changed, beside `git status`."""

from pathlib import Path
from statistics import median

from benchmarks.repository import open_folder, view_of
from benchmarks.support.measure import row, seconds, seconds_of, table
from benchmarks.support.projects import file_name, git

ROUNDS = 9


async def watch(folder, view, text: object) -> None:
    async with folder.changes.watch(view) as watching:
        (folder.root / file_name(2)).write_text(f"{text}\n")
    assert len(watching.changes) == 1


async def measure(roots: dict[int, Path]) -> None:
    table(
        "A command's receipt",
        f"""Wall time to find the one file that changed, in turns with `git status`; medians of
        {ROUNDS}. Target ratio: 2.""",
        *("Files", "`git status`, ms", "Receipt, ms", "Ratio", "A session's first, ms"),
    )
    for files, root in roots.items():
        folder, view = open_folder(root, "receipts"), view_of(root)
        first = await seconds(watch(folder, view, "first"))
        pairs = [
            (seconds_of(git, root, "status", "--porcelain"), await seconds(watch(folder, view, n)))
            for n in range(ROUNDS)
        ]
        theirs, ours = map(median, zip(*pairs, strict=True))
        row(files, theirs * 1000, ours * 1000, ours / theirs, first * 1000)
