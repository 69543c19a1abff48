"""A stop that nothing can hold up. A thread that waits for a hung database or file system cannot be cancelled."""

import logging
import os
import threading

from overlay.model.wording import span

log = logging.getLogger(__name__)

# Well within the 90 s after which systemd kills.
STOP_S = 45


def exit_at_the_latest() -> None:
    """Ends the process if it still runs after `STOP_S`. That is as safe as a crash."""

    def leave() -> None:
        log.error("still waiting for the database or a file after %s, so stopping without it", span(STOP_S))
        os._exit(1)

    timer = threading.Timer(STOP_S, leave)
    timer.daemon = True
    timer.start()
