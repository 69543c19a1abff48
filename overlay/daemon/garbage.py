"""Python's collector of garbage, set for a process that holds many objects and must not stall."""

import gc

# At Python's 700, a large plan spends a fifth of its time in full collections that find nothing.
YOUNG_OBJECTS = 10_000


def collect_garbage_sparingly() -> None:
    """Call it after the imports, which every full collection would otherwise walk through."""
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
