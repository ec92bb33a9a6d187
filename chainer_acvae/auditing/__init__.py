"""The post-hoc audit: new adversaries against a frozen encoder. See docs/audit.md."""

# Of the adversaries. It stands here so that a report can name them without loading them.
HOLD_THE_MODEL = ("densities", "clusters", "copula", "sequential", "mixture", "offsets")
