class ParityError(ValueError):
    """A case, an answer or a request that cannot be used. The message is one line."""
