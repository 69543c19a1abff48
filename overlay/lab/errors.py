"""The lab's one error."""


class LabError(Exception):
    """The lab cannot do what was asked. The message is written for the user."""
