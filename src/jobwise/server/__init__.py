"""The pool's one server: feeds events to the scheduler, commits, and only then acts."""
