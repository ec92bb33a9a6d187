"""What is recorded: the inputs of the cases, and their files."""
