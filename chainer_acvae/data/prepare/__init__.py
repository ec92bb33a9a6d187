"""From cells to arrays."""
