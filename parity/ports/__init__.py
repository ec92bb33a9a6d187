"""Wang et al. in PyTorch and JAX. `*_model` is the port; `*_port` answers cases with it."""
