"""Snapshot in, plan out. Nothing here does I/O or reads a clock."""

from overlay.model.plan import Launch, Plan, Retirement, Route
from overlay.model.snapshot import Snapshot

# What another package's policy may import.
__all__ = ["Launch", "Plan", "Retirement", "Route", "Snapshot"]
