"""One HTML file that shows what simulated runs cost, and why."""
