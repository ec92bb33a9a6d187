"""Cases made to measure, for a model or a loss that was not written with the oracle in mind."""
