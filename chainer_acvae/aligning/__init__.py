"""Our addition: fits the maps of `inference.alignment`, and chooses among them."""
