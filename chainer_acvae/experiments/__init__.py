"""Sweeps of runs, the claims of the papers, and the report that judges them."""
