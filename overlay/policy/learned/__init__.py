"""A small network, trained in the twin, that says where to launch."""
