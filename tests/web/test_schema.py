"""Generated requests get no server error, and only answers that the OpenAPI document describes."""

import asyncio
import sys

import pytest

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,negative_data_rejection"
)


@pytest.mark.parametrize(
    ("can", "selection"),
    [
        (["view-agents", "manage-agents", "run"], "--exclude-tag=settings"),
        # Apart from the rest, so that nothing starts or reaches a generated MCP server.
        (["admin"], "--include-operation-id-regex=get_settings|change_setting"),
    ],
)
async def test_schemathesis(can, selection, server, model, tmp_path):
    model.on("", "Done")
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{server.address}/openapi.json"),
        *(selection, f"--checks={CHECKS}", "--phases=fuzzing", "--max-examples=8", "--seed=1"),
        *("--generation-database=none", "--suppress-health-check=all"),
        f"--header=Authorization: Bearer {server.user('ann', *can).token}",
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
    )
    out, _ = await process.communicate()
    assert process.returncode == 0, out.decode()
    assert b" passed" in out
