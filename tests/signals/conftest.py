import asyncio
import time

import pytest
import yaml

from overlay.config.signals import sources
from overlay.daemon.signals import Signals
from overlay.setup import load_setup
from overlay.signals import web
from overlay.signals.cache import Cache, Record, feed_name
from overlay.signals.polling import Pollers
from tests.signals.services import KEY, Services

NODE = {"cores": 4, "memory": "8GiB", "walltime": "1h", "watts": {"idle": 10, "busy": 30}}


class Rig:
    """The daemon's signals, with no pool."""

    def __init__(self, folder):
        self.folder, self.path, self.signals = folder, folder / "overlay.yaml", None
        (folder / "key").write_text(f"\ufeff{KEY} \r\n")

    def save(self, top=None, **sites):
        sites = {name: {"backend": "slurm", "shapes": {"node": NODE}} | site for name, site in sites.items()}
        config = {"name": "lab", "state": "sqlite:///state.db", "pool": {"collector": "cm.invalid"}, "sites": sites}
        self.path.write_text(yaml.safe_dump(config | (top or {})))
        return self.path

    def configure(self, top=None, **sites):
        self.setup = load_setup(self.save(top, **sites))
        self.cache = Cache(self.setup.state_file)

    async def stop(self):
        if self.signals:
            await self.signals.close()
        self.signals = None

    async def cycle(self, signals=None):
        self.signals = self.signals or Signals(Pollers(self.cache))
        await (signals := signals or self.signals).refresh(self.setup)
        config, self.now = self.setup.config, time.time()
        bare = tuple(
            self.setup.site(name, (self.setup.designs[f"{name}/node"].shape,), None, None) for name in config.sites
        )
        self.sites = {site.name: site for site in signals.marked(bare, config, self.now)}
        self.readings = signals.readings(config, self.now)
        self.warnings = "\n".join(filter(None, signals.troubles(config, self.now).values()))
        return next(iter(self.sites.values()))

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition(site := await self.cycle()):
                await asyncio.sleep(0.02)
        return site

    def record(self):
        return self.cache.read(feed_name(*sources(self.setup.config)[0]), Record) or Record()

    async def caught_up(self):
        await self.until(lambda _: self.record().history_until > time.time() - 600)
        # A cycle does not wait long for a forecast, and the one that is being made may be from before the history.
        for _ in range(2):
            await self.cycle()
            await self.signals._forecasting
        return await self.cycle()


@pytest.fixture
def services(monkeypatch):
    monkeypatch.setattr(web, "GAP_S", 0)
    with Services() as services:
        yield services


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    monkeypatch.setattr("overlay.daemon.signals.PATIENCE_S", 20)  # a busy machine can take longer than 3 s
    yield (rig := Rig(tmp_path))
    await rig.stop()
