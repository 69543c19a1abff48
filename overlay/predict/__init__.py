"""What is expected of jobs and sites."""
