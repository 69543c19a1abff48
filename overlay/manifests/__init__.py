"""Kubernetes Jobs and Argo Workflows, as HTCondor jobs and DAGs."""
