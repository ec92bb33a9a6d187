"""A `Program` for each framework. Each is imported only when a model needs it."""
