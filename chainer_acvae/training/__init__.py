"""The training loop, and the run folder that makes it resumable."""
