from tests.web.rig import api, issuer, unstarted_api

__all__ = ["api", "issuer", "unstarted_api"]
