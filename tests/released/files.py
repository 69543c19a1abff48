"""The files of each release, and what is asked of them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from click.testing import CliRunner

from overlay.cli.main import main
from overlay.predict.models import Models
from overlay.predict.predictor import Predictor
from tests.predict.logs import sized

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/state.sql"))
FOLDER = "/srv/lab"


def neutral_words(lab):
    """What stands in the files for what differs from lab to lab."""
    token = lab.drone_token.read_text().strip()
    return {
        token: "THE.DRONE.TOKEN",
        str(lab.condor_dir): "/opt/condor/usr",
        str(lab.dir): FOLDER,
        lab.collector: "cm.invalid:9618",
    }


def unpack(release, folder):
    """Returns the state, which has its models beside it."""
    with closing(sqlite3.connect(folder / "state.db")) as database:
        database.executescript((release / "state.sql").read_text())
    shutil.copy(release / "state.db.model", folder)
    return folder / "state.db"


def ask(config, *words):
    done = CliRunner().invoke(main, [*map(str, words), "-c", str(config), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def answers(config, now):
    """Those that the time of asking does not change."""
    with closing(sqlite3.connect(config.with_name("state.db"))) as database:
        names = [name for (name,) in database.execute("SELECT name FROM drones")]
    predictor = Predictor(models=Models.from_bytes(config.with_name("state.db.model").read_bytes()))
    status = ask(config, "status")
    return {
        "now": now,
        "drones": status["drones"],
        "sites": {name: site["state"] for name, site in status["sites"].items()},
        "stories": {name: ask(config, "explain", name) for name in names},
        "accounts": ask(config, "report", "--until", "2025-01")["rows"],
        "estimates": [
            {"source": found.source, "expected_s": found.expected_s, "joules": dict(found.joules)}
            for found in predictor.estimates([sized(1), sized(64)], now)
        ],
    }
