"""The lab's one error."""

from overlay.model.errors import Failure


class LabError(Failure):
    """The lab cannot do what was asked. The message is written for the user."""
