"""Snapshot in, plan out. Nothing here does I/O or reads a clock."""
