"""Run a Chainer model and its port side by side, and list where they differ."""
