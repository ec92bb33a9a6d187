"""Makes cases from stock Chainer. Nothing else in `parity` imports `chainer_acvae`."""
