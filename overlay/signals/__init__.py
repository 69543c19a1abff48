"""Quantities that change over time: carbon intensity, prices, power caps, queue waits."""
