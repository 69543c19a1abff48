"""Overlay lends an HTCondor pool other people's machines."""
