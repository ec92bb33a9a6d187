class ParityError(ValueError):
    """A case, an answer or a request that cannot be used. The message is one line."""


def one_line(error: BaseException | None) -> str:
    """For an exception that a user's own code raised."""
    return " ".join([f"{type(error).__name__}:", *str(error).split()])
