"""Run a command on many files, from a notebook or a script. See docs/notebooks.md.

run = client.map("./analyse {input}", "images/*.fits")
results = run.wait()
print(run.cost())
"""

from overlay.client.cost import Cost
from overlay.client.run import Result, Run, attach
from overlay.client.submit import map
from overlay.model.errors import BadInput, Failure

__all__ = ["BadInput", "Cost", "Failure", "Result", "Run", "attach", "map"]
