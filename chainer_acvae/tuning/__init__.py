"""Our addition: a search, on validation rows, for the codes that keep most within a leak."""

STEPS = 2_500  # that each trial trains for at most
