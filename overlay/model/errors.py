"""The two ways in which a command ends badly. The message is all that the user sees, so it names cause and cure."""


class BadInput(Exception):
    """Exit status 2."""


class Failure(Exception):
    """Exit status 1."""
