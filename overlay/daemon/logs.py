"""The daemon's log: lines for a terminal or for journald, or JSON for a collector."""

import json
import logging
import os
import sys
from datetime import UTC, datetime

# syslog's numbers, which journald reads from the start of each line.
PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3, logging.CRITICAL: 2}
# What every record has. Anything else was given as `extra`.
USUAL = frozenset({*vars(logging.makeLogRecord({})), "message", "asctime"})


def set_up(style: str) -> bool:
    """Returns whether a program reads the log, which would overlook any text that is no record."""
    as_json, journal = style == "json", _goes_to_journal()
    handler = logging.StreamHandler()
    handler.setFormatter(Lines(as_json=as_json, journal=journal))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("overlay").setLevel(logging.INFO)
    logging.captureWarnings(True)
    if as_json or journal:
        sys.excepthook = lambda *info: logging.getLogger("overlay").critical("the daemon has crashed", exc_info=info)
    return as_json or journal


class Lines(logging.Formatter):
    def __init__(self, *, as_json: bool, journal: bool) -> None:
        super().__init__(f"{'' if journal else '%(asctime)s '}%(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._as_json, self._journal = as_json, journal

    def format(self, record: logging.LogRecord) -> str:
        """Further lines are indented, so that no text of a user's or a site's can pass for a record of its own."""
        first, *rest = [self._json(record)] if self._as_json else super().format(record).splitlines()
        priority = f"<{PRIORITIES.get(record.levelno, 6)}>" if self._journal else ""
        return "\n".join(priority + _printable(line) for line in (first, *(f"  {line}" for line in rest)))

    def _json(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        extra = {key: value for key, value in vars(record).items() if key not in USUAL and key not in fields}
        return json.dumps(fields | extra, default=str)


def _printable(line: str) -> str:
    return line if line.isprintable() else "".join(c if c.isprintable() else " " for c in line)


def _goes_to_journal() -> bool:
    """The variable is inherited, as by a shell in a terminal that systemd started, so it must name our own stream."""
    stream = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
