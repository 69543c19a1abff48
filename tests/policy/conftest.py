from tests.policy.plugged import package  # noqa: F401
