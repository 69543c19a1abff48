"""Policies measured against each other: on a matrix of generated loads, or on a job log."""
