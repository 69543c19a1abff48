"""Job logs, one file per format."""
