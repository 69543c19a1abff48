"""What the daemon serves: the REST API, the dashboard and the metrics."""
