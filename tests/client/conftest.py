from tests.client.rig import researcher

__all__ = ["researcher"]
