"""What is recorded: the inputs of the cases, and their files."""

from parity.cases.files import Case, case_names, load_case
