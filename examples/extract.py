"""Typed extraction: one read-only child for each file, and a Python object from each.

python examples/extract.py "src/**/*.py"
"""

import asyncio
import sys
from dataclasses import dataclass

import depute


@dataclass
class Module:
    purpose: str
    public_names: list[str]


async def main(pattern: str) -> int:
    failures = 0
    async with depute.Session(mode="plan", max_usd=2) as session:
        paths = await session.glob(pattern)
        async for report in session.map("default", "Describe {item}", paths, output=Module):
            # The receipt says whether it really opened the file that it describes.
            if report.status == "completed" and report.item in report.receipt.files_read:
                print(f"{report.item}: {report.output}")
            else:
                failures += 1
                print(f"{report.item}: {report.error or 'not read'}", file=sys.stderr)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1])))
