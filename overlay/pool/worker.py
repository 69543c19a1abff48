"""The process that uses HTCondor's bindings. They hold the GIL and can hang, so the daemon keeps them at arm's length.

It reads one JSON request a line and writes one reply a line, and ends with its input.
"""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import htcondor2
import msgspec

from overlay.config.token import read_tokens
from overlay.pool.history import Histories
from overlay.pool.inspection import inspect
from overlay.pool.messages import (
    AskLacks,
    CheckRights,
    Inspect,
    ListSchedds,
    Observe,
    ReadHistory,
    Request,
    Steer,
    Visit,
)
from overlay.pool.rights import drone_rights, overlay_rights
from overlay.pool.steering import Steering
from overlay.pool.visit import lacks, visit
from overlay.pool.watcher import Watcher


def answer(request: Request, watcher: Watcher, steering: Steering, histories: Histories) -> Any:
    match request:
        case Observe():
            return watcher.observe(request.interest, request.patience_s, request.storage_token_file, once=request.once)
        case Steer():
            return steering.apply(request)
        case Inspect():
            return list(inspect(watcher, request))
        case CheckRights():
            return list((drone_rights if request.as_drone else overlay_rights)(watcher))
        case Visit():
            return visit(watcher.collector, request)
        case AskLacks():
            return lacks(watcher.collector, request)
        case ListSchedds():
            return histories.schedds()
        case ReadHistory():
            return histories.read(request)


def copy_token(token_file: Path, folder: Path) -> None:
    """HTCondor reads tokens from a folder, and only from files that the account owns."""
    tokens, copy = read_tokens(token_file) + "\n", folder / "token"
    if not copy.exists() or copy.read_text() != tokens:
        copy.touch(mode=0o600)
        copy.write_text(tokens)
        htcondor2.reload_config()


def main(collector: str, token_dir: str, token_file: str = "") -> None:
    # Whatever the bindings print must not get among the replies.
    replies = os.dup(1)
    os.dup2(2, 1)
    watcher = Watcher(collector)
    steering, histories = Steering(watcher), Histories(collector)
    try:
        for line in sys.stdin.buffer:
            try:
                if token_file:
                    copy_token(Path(token_file), Path(token_dir))
                request = msgspec.json.decode(line, type=Request)
                reply = msgspec.json.encode([None, answer(request, watcher, steering, histories)])
            except Exception as error:  # a new worker would meet the same, and have forgotten which schedds are slow
                reply = msgspec.json.encode([str(error) or repr(error), None])
            with open(replies, "wb", closefd=False) as pipe:
                pipe.write(reply + b"\n")
    except BrokenPipeError:
        pass  # the daemon has died
    finally:
        watcher.homes.close()
        shutil.rmtree(token_dir, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
