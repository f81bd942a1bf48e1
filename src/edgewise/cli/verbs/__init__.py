"""A module for each command: its `HELP`, `add_flags`, and a `main` that says whether the answer is yes.

`main` imports what it needs when called, so that `--help` answers at once.
"""
