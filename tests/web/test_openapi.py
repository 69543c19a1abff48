import asyncio
import os
import re
import sys
import time

import pytest
import schemathesis

from overlay.store.runs import Runs
from overlay.web.app import all_routes
from overlay.web.route import Role
from tests.docs.pages import ROOT
from tests.web.rig import a_run
from tests.web.test_api import waiting


async def test_the_document_is_valid_and_names_exactly_what_the_router_serves(api):
    document = await api.get("/openapi.json")
    schemathesis.openapi.from_dict(document).validate()
    operations = {
        (method.upper(), path): it for path, methods in document["paths"].items() for method, it in methods.items()
    }
    served = {(route.method, route.resource.canonical) for route in api.application.app.router.routes()}
    served = {("GET" if method == "HEAD" else method, path) for method, path in served}
    assert {(method, re.sub(r":[^}]*", "", path)) for method, path in operations} == served
    assert len({operation["operationId"] for operation in operations.values()}) == len(operations)
    for (_, path), operation in operations.items():
        assert operation["summary"] and bool(operation["security"]) == path.startswith("/api/"), path
        assert {it["name"] for it in operation["parameters"] if it["in"] == "path"} == set(re.findall(r"{(\w+)", path))


@pytest.mark.timeout(1800)
async def test_schemathesis_finds_no_500_and_no_answer_that_the_document_lacks(api, caplog):
    drone, now = api.add_drone(1), time.time()
    Runs(api.fleet.store).add([a_run("s#12.3", "alice", started_at=now - 90, ended_at=now)])
    await api.turn([waiting("alice", "s", 1, 0, 9)], [a_run("s#2.0", "alice")])
    # Without names that exist, most requests would end at a 404.
    (api.folder / "schemathesis.toml").write_text(f"""
        [[operations]]
        include-path-regex = "^/api/v1/sites/"
        parameters = {{ "path.name" = "uni" }}
        [[operations]]
        include-path-regex = "^/api/v1/drones/"
        parameters = {{ "path.name" = "{drone}" }}
    """)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    run = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json", "--checks", checks),
        *("--header", f"Authorization: Bearer {await api.token()}", "--seed", "7", "--generation-database", "none"),
        *("--phases", os.environ.get("FUZZ_PHASES", "examples,fuzzing")),
        *("--max-examples", os.environ.get("FUZZ_EXAMPLES", "8"), "--suppress-health-check", "all"),
        *("--request-timeout", "200", "--no-color"),
        cwd=api.folder,
        env=os.environ | {"no_proxy": "127.0.0.1"},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    said = (await run.communicate())[0].decode()
    print(said)
    assert run.returncode == 0
    assert int(re.search(r"(\d+) generated", said)[1]) > 100
    assert not [record for record in caplog.records if record.exc_info]


def test_the_manual_lists_every_route_for_its_role():
    rows = re.findall(r"^\| (`.*`) \| (user|admin|socket) \|", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    listed = {(*route, role) for routes, role in rows for route in re.findall(r"`(\w+) (\S+)`", routes)}
    roles = {Role.USER: "user", Role.ADMIN: "admin", Role.LOCAL: "socket"}
    assert listed == {(r.method, r.path.removeprefix("/api/v1"), roles[r.role]) for r in all_routes() if r.role}
