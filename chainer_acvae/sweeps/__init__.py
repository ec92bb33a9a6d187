"""Many runs at once, on local workers or a cluster: a grid, or the trials of a search."""
