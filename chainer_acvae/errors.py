"""The one exception that stands for bad input rather than a bug."""


class AcvaeError(ValueError):
    """A problem that the user can mend. The message is one line and names the cause."""
