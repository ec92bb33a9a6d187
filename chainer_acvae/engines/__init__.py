"""What runs a method's operations: stock Chainer, or a tape over kernels."""
