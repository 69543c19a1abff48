"""One cycle's launches and placements as a mixed-integer program."""
