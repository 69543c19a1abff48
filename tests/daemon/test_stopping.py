"""A database that hangs holds up neither a signal nor the end."""

import subprocess
import sys
import threading
from types import SimpleNamespace

from overlay.daemon import leadership

HUNG = """
import asyncio, os, signal, threading
from overlay.daemon import loop, stopping

def hang():
    os.kill(os.getpid(), signal.SIGTERM)
    threading.Event().wait()

stopping.STOP_S = 1
loop.lead = lambda *_: asyncio.to_thread(hang)
asyncio.run(loop.serve(None, None))
"""


def test_a_stop_has_a_deadline():
    ended = subprocess.run([sys.executable, "-c", HUNG], capture_output=True, text=True, timeout=200)
    assert ended.returncode == 1
    assert "still waiting for the database or a file after 1s" in ended.stderr


async def test_a_leader_closes_its_store_off_the_loop(monkeypatch, tmp_path):
    closed_in = []

    async def work(_):
        pass

    store = SimpleNamespace(close=lambda: closed_in.append(threading.current_thread()))
    monkeypatch.setattr(leadership, "Store", lambda *_, **__: store)
    monkeypatch.setattr(leadership, "share_model", lambda *_: None)
    lease = SimpleNamespace(held=True, lasts_s=3600)
    await leadership._term(SimpleNamespace(state_file=tmp_path / "state.db"), None, lease, work)
    assert len(closed_in) == 1
    assert closed_in != [threading.current_thread()]
