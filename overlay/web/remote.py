"""The command line's end of the Unix socket."""

import http.client
import json
import socket
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from overlay.model.errors import BadInput, Failure
from overlay.setup import Setup
from overlay.web.local import short_name, socket_file

PATIENCE_S = 60


def ask(setup: Setup, method: str, *path: str, query: Mapping[str, object] | None = None) -> Any:
    file, connection = socket_file(setup.state_file), http.client.HTTPConnection("localhost")
    target = "/api/v1/" + "/".join(quote(part, safe="", errors="surrogateescape") for part in path)
    try:
        with socket.socket(socket.AF_UNIX) as connection.sock, short_name(file) as address:
            connection.sock.settimeout(PATIENCE_S)
            connection.sock.connect(address)
            connection.request(method, f"{target}?{urlencode(query or {}, errors='surrogateescape')}")
            reply = connection.getresponse()
            answer = json.load(reply)
    except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
        cure = "Start it with `overlay run`, or run this on the active daemon's machine, from its account"
        raise Failure(f"No daemon of {setup.config.name} listens on {file}, so nothing was done. {cure}.") from None
    except PermissionError:
        raise Failure(f"Only the daemon's account may open {file}. Run this as that account.") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cure = "See its log, and `overlay status` for whether it was done"
        raise Failure(f"The daemon gave no whole answer ({error or type(error).__name__}). {cure}.") from None
    if reply.status != 200:
        raise (BadInput if reply.status in (400, 404) else Failure)(answer["error"])
    return answer
