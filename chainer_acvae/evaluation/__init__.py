"""Measures of a trained model: its ELBO, its co-trained adversary, and the audit."""
