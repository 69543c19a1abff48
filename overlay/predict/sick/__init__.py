"""Which nodes do much worse than their peers. Nothing here does I/O or reads a clock."""
