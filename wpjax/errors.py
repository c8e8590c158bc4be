"""The one exception that users are meant to see."""


class InputError(ValueError):
    """Something that the user supplied is wrong. The message names it and gives the remedy."""
