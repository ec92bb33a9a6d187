"""What no single step shows: the loader, and the learning curves."""
