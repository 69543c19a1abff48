"""Offline solvers that map one workflow onto a federation, for `overlay bench solvers`."""
