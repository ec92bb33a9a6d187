"""From a file, or from arrays, to cells."""
