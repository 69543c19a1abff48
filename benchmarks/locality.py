"""A containerised analysis of images that lie at two sites, on the lab: which share of the bytes is read where it lies?

Run it as `python -m benchmarks.locality`. It moves into a network namespace of its own, as the tests' XRootD must.
"""

import json
import os
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import click
import pytest

from overlay.lab.lab import Lab
from overlay.lab.waiting import wait_for
from tests import containers
from tests.client.rig import become_researcher
from tests.harness import Overlay
from tests.storage.rig import INSIDE, in_own_network
from tests.storage.story import Story


@click.command(help=__doc__)
@click.option("--images", default=1000, show_default=True, help="An even number.")
@click.option("--kib", default=256, show_default=True, help="The size of each.")
@click.option("--cores", default=4, show_default=True, help="At each site.")
@click.option("--locality/--no-locality", default=True)
def main(images: int, kib: int, cores: int, locality: bool) -> None:
    if not os.environ.get(INSIDE):
        containers.image_file()
        os.execvp("unshare", in_own_network(sys.executable, "-m", "benchmarks.locality", *sys.argv[1:]))
    with Lab() as lab, pytest.MonkeyPatch.context() as patch, ExitStack() as cleanup:
        become_researcher(lab, patch, SimpleNamespace(addfinalizer=cleanup.callback))
        story = Story(overlay := Overlay(lab), cores)
        story.store(images, kib * 1024)
        overlay.config |= {"cycle": "5s", "policy": {"locality": locality}}
        cleanup.callback(overlay.kill)
        overlay.start()
        began = time.monotonic()
        results = story.analyse().wait(timeout=4 * 3600)
        took_s = time.monotonic() - began
        wait_for(lambda: not lab.run("condor_q", "-constraint", "JobStatus != 5", "-af", "ProcId"), "the history")
        read, stored = story.bytes_read(), story.results()
    figures = {
        "jobs_ok": sum(result.ok for result in results),
        "right_results_in_storage": len(stored.items() & story.images.items()),
        "bytes": {f"at {site} from {holder}": size for (site, holder), size in sorted(read.items())},
        "local_share": round(sum(size for (site, holder), size in read.items() if site == holder) / read.total(), 4),
        "took_s": round(took_s),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
