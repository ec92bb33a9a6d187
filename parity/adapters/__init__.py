"""Run a model or a loss that was not written with the oracle in mind, for `stages` to judge."""
