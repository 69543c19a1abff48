"""Overlay against the real TARDIS on the lab. docs/race.md has the method."""
