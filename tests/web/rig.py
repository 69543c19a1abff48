"""The real server, fleet and state, with cycles that a test makes from a snapshot. No pool and no site are needed."""

import asyncio
import json
import socket
import time
from contextlib import AsyncExitStack
from types import SimpleNamespace

import aiohttp
import jwt
import pytest
import yaml
from aiohttp import web
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import ECAlgorithm, RSAAlgorithm
from msgspec.structs import replace

from overlay.cli.main import main
from overlay.daemon.fleet import Fleet
from overlay.daemon.live import Active, Cycle, Live
from overlay.daemon.observer import Observer
from overlay.daemon.predictions import Forecast
from overlay.daemon.workflows import Sorted
from overlay.model.drone import State
from overlay.model.history import JobRun, Submission
from overlay.policy.decide import decide
from overlay.pool.messages import Members, PoolView
from overlay.setup import load_setup
from overlay.store.store import Store
from overlay.web import rates
from overlay.web.local import short_name, socket_file
from overlay.web.server import serving
from tests.builders import a_drone

AUDIENCE = "https://overlay.example.org"


def reserved_port():
    """A bound socket keeps the port from other tests, and one that does not listen is not in the server's way."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder, holder.getsockname()[1]


def a_run(job, account, *, drone="lab.hpc.node.0000000001", started_at=None, **rest):
    submission = Submission(owner=rest.pop("says_it_is", account), cores=2)
    started_at = started_at or time.time() - 1800
    return JobRun(
        job=f"{job}#1",
        account=account,
        submission=submission,
        shape="hpc/node",
        drone=drone,
        started_at=started_at,
        **rest,
    )


class Api:
    def __init__(self, folder):
        self.folder, self.path, self._stack = folder, folder / "overlay.yaml", AsyncExitStack()
        self._holder, self.port = reserved_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.web = {"listen": f"127.0.0.1:{self.port}", "rate": 1000}
        shape = {"cores": 4, "memory": "8GiB", "walltime": "1h", "price": 0.5, "watts": {"idle": 2, "busy": 10}}
        sites = {name: {"backend": "slurm", "carbon": 200, "shapes": {"node": dict(shape)}} for name in ("hpc", "uni")}
        pool = {"collector": "127.0.0.1:1"}
        self.config = {"name": "lab", "state": "sqlite:///state.db", "pool": pool, "web": self.web, "sites": sites}

    def load(self):
        self.path.write_text(yaml.safe_dump(self.config))
        return load_setup(self.path)

    async def start(self, *, active=True):
        self.live = Live(setup := self.load())
        setup.state_file.parent.mkdir(parents=True, exist_ok=True)
        self.fleet = Fleet(self._stack.enter_context(Store(setup.state, write=True)))
        self.application = await self._stack.enter_async_context(serving(self.live))
        self.session = await self._stack.enter_async_context(aiohttp.ClientSession())
        if active:
            self.live.active = Active(self.fleet, {}, Observer(self.fleet), lambda: None)
            await self.live.prepare(setup)
            await self.turn()
        return self

    async def stop(self):
        await self._stack.aclose()

    async def reload(self):
        await self.live.prepare(setup := self.load())
        self.live.setup = setup

    async def turn(self, waiting=(), running=()):
        """A cycle. `waiting` pairs each class with its schedd and stretches of ids."""
        observer, setup = self.live.active.observer, self.live.setup
        members = {job.id: Members(schedd, stretches) for job, schedd, stretches in waiting}
        observer.view = view = PoolView(jobs=tuple(job for job, *_ in waiting), members=members, running=tuple(running))
        snapshot = await observer.snapshot(setup, Forecast())
        seen = {"view": view, "sorted": Sorted(jobs=list(view.jobs)), "forecast": Forecast(), "snapshot": snapshot}
        self.live.publish(Cycle(setup=setup, **seen, plan=decide(snapshot), took_s=0.1, planning_s=0.01))
        await self.fleet.flush()

    def add_drone(self, number, state=State.SERVING, site="hpc"):
        name, now = f"lab.{site}.node.{number:010x}", time.time()
        started_at = None if state in (State.PLANNED, State.PENDING) else now - 60
        drone = replace(a_drone(state, site=site), name=name, price=0.25, requested_at=now - 60, started_at=started_at)
        self.fleet.add(drone, now)
        return name

    async def ask(self, method, path, token=None, *, expect=200, headers=(), **rest):
        """Over TCP. Every answer must be JSON."""
        headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
        path = path if path.startswith("/") else f"/api/v1/{path}"
        async with self.session.request(method, self.url + path, headers=headers, **rest) as self.reply:
            body = await self.reply.json()
        assert expect in (None, self.reply.status), (self.reply.status, body)
        return body

    async def get(self, path, token=None, **rest):
        return await self.ask("GET", path, token, **rest)

    async def every(self, path, token, **query):
        found = await self.get(path, token, params=query)
        return found["items"] + (
            await self.every(path, token, **query | {"after": found["next"]}) if found["next"] else []
        )

    async def locally(self, method, path, **rest):
        with short_name(socket_file(self.live.setup.state_file)) as address:
            async with (
                aiohttp.ClientSession(connector=aiohttp.UnixConnector(address)) as session,
                session.request(method, f"http://localhost/api/v1/{path}", **rest) as reply,
            ):
                return await reply.json()

    async def token(self, owner=None):
        """An admin's, without an owner."""
        return (await self.locally("POST", "tokens", params={"owner": owner} if owner else {"admin": "true"}))["token"]

    async def command(self, *words, status=0):
        done = await asyncio.to_thread(CliRunner().invoke, main, [*words, "-c", str(self.path)], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output if status else done.stdout

    async def json(self, *words):
        return json.loads(await self.command(*words, "--json"))


@pytest.fixture
async def unstarted_api(tmp_path, monkeypatch):
    monkeypatch.setattr(rates, "TURN_S", 1e-4)
    yield (api := Api(tmp_path))
    await api.stop()
    api._holder.close()


@pytest.fixture
async def api(unstarted_api):
    return await unstarted_api.start()


class Issuer:
    """A stand-in for an OpenID provider: discovery, and a set of keys."""

    def __init__(self):
        self.keys, self.fetches, self.down, self.metadata = {}, 0, False, {}

    def new_key(self, kid, kind="ES256", bits=2048):
        private = ec.generate_private_key(ec.SECP256R1()) if kind == "ES256" else rsa.generate_private_key(65537, bits)
        public = (ECAlgorithm if kind == "ES256" else RSAAlgorithm).to_jwk(private.public_key(), as_dict=True)
        self.keys[kid] = key = SimpleNamespace(kid=kid, kind=kind, private=private, public=public | {"kid": kid})
        return key

    def claims(self, **changes):
        now = int(time.time())
        usual = {"iss": self.url, "sub": "a-1", "aud": AUDIENCE, "exp": now + 3600, "iat": now, "jti": "1"}
        claims = usual | {"wlcg.ver": "1.0", "scope": "openid compute.read"} | changes
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, key=None, **changes):
        key = key or next(iter(self.keys.values()))
        return jwt.encode(self.claims(**changes), key.private, key.kind, headers={"kid": key.kid})

    async def answer(self, request):
        if request.path.endswith("openid-configuration"):
            self.fetches += 1
            body = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"} | self.metadata
        else:
            body = {"keys": [{"kty": "unheard-of", "kid": "odd"}, *(key.public for key in self.keys.values())]}
        return web.Response(status=502) if self.down else web.json_response(body)


@pytest.fixture
async def issuer(unstarted_api):
    issuer = Issuer()
    runner = web.ServerRunner(web.Server(issuer.answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    issuer.url = f"http://127.0.0.1:{runner.addresses[0][1]}/vo"
    issuer.new_key("first")
    issuer.config = {
        "url": issuer.url,
        "audience": AUDIENCE,
        "admins": {"groups": ["/vo/admins"]},
        "owners": {"a-1": "alice", "b-2": "bob"},
    }
    unstarted_api.web["issuers"] = {"vo": issuer.config}
    await unstarted_api.start()
    yield issuer
    await runner.cleanup()
