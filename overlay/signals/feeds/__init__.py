"""One file for each service that gives a signal."""
