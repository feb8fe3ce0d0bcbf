"""The one error that users are meant to see."""


class InputError(ValueError):
    """Input that cannot be used. The message names the file, the place and the remedy."""
