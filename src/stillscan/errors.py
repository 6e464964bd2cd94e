"""The one error that users are meant to see."""


class InputError(ValueError):
    """A file or setting that is refused. The message is one line that names the cause."""
