"""The live driver of a policy."""
