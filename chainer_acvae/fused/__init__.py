"""Faster stand-ins for stock Chainer operations, with the same bits.

They call the same BLAS routines and NumPy functions on the same numbers, and round in the
same order. What they save is Chainer's graph, its temporaries and its passes over memory.
"""
