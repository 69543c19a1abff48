"""Parallel jobs. Their drones are launched, kept and let go around the policy, whichever that is."""
