"""Prometheus's own checks, and its text format."""

import subprocess

from tests import programs


def promtool(*arguments, text=None):
    """Its output, if it found no fault."""
    done = subprocess.run([programs.promtool(), *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def samples_in(metrics):
    """By name and labels, as they are written."""
    return {
        name: float(value) for name, value in (line.rsplit(" ", 1) for line in metrics.splitlines() if line[0] != "#")
    }
