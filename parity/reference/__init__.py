"""The model in NumPy, from closed forms and hand-derived gradients.

It shares no code with `chainer_acvae`, which is why their agreement means something.
It computes in the precision of its inputs; given float64, it is the project's ground truth.
"""
