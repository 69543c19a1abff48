"""The example notebook, in a real Jupyter kernel."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests import programs
from tests.config.files import ROOT

NOTEBOOK = ROOT / "examples/images.ipynb"
EXECUTE = """
import nbclient, nbformat
notebook = nbformat.read("images.ipynb", 4)
nbclient.execute(notebook, timeout=300, startup_timeout=200)
nbformat.write(notebook, "done.ipynb")
"""


@pytest.mark.timeout(900)
def test_the_example_runs(overlay, researcher, tmp_path):
    assert not any(cell.get("outputs") for cell in json.loads(NOTEBOOK.read_text())["cells"])
    overlay.site |= {"carbon": 400, "pue": 1.5}
    overlay.shape["watts"] = {"idle": 5, "busy": 10}
    overlay.start()
    shutil.copy(NOTEBOOK, ".")
    own = dict.fromkeys(("JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"), str(tmp_path))
    own["PYTHONPATH"] = str(programs.jupyter())
    subprocess.run([sys.executable, "-c", EXECUTE], env=os.environ | own, check=True)
    cells = json.loads((overlay.lab.work_dir / "done.ipynb").read_text())["cells"]
    shown = "".join("".join(output.get("text", "")) for cell in cells for output in cell.get("outputs", []))
    assert re.search(r"100%\|.*\| 13/13 .* 12 done, 1 failed", shown)
    assert "12 images; the brightest is field 1" in shown
    assert "damaged.pgm: exit code 3: damaged.pgm is no PGM image" in shown
    assert re.search(r"core-hours: \S+ in money, \S+ kWh, \S+ kg CO2e", shown)
