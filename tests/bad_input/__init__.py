"""Spoils valid calls of everything public, and reports what is worse than a clear refusal.

Arguments are Python source, so each report is its own reproduction. For a longer search, run
`python -m bad_input SEED ROUNDS [PATTERN]` in the folder of the tests.
"""
