"""The simulator: it runs a policy on a job log."""
