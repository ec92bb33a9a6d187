"""A model's folder at work: training into it, aligning it and auditing it."""
