"""Judge each stage of a live port on the port's own inputs to it. All of this is NumPy."""
