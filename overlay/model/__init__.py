"""The domain's types and the drone's state machine."""
