"""Run a user's PyTorch training step on chosen numbers, and record what it does."""
