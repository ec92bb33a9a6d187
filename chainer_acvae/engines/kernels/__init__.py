"""Arithmetic alone: products, sums, elementwise functions and Adam."""
