"""A trained model: its networks on arrays, and then on users' rows."""
