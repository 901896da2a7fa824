"""Parallel review of a branch: one reviewer for each concern, and Markdown on standard output.

python examples/review.py origin/main
"""

import asyncio
import sys

import depute

CONCERNS = ["correctness", "security", "missing tests"]


async def main(base: str) -> int:
    prompt = f"Review `git diff {base}...HEAD` for {{item}} only. Cite path:line for each finding."
    complete = True
    # Agents and instructions come from the base, so the branch cannot rewrite its reviewers.
    async with depute.Session(mode="plan", config_from=base, max_usd=3) as session:
        async for report in session.map("code-reviewer", prompt, CONCERNS):
            complete &= report.status == "completed"
            print(f"## {report.item}\n\n{report.error or report.text}\n")
            for cited in report.receipt.citations:
                if cited.status != "seen":
                    print(f"> Not verified: `{cited.path}:{cited.line}` is {cited.status}.\n")
    return int(not complete)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1])))
