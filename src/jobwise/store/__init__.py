"""The pool's memory: one SQLite database, opened by the server alone."""
