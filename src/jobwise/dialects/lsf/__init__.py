"""LSF: its description, and the reader and the writer of its job scripts."""
