"""Quantities that change over time: carbon intensity, prices, queue waits."""
