"""Our addition: fits the maps of `inference.alignment`, and chooses among them."""

MAPS = ("none", "linear", "flow", "sparing", "quantile")
