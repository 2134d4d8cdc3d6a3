"""The server's work that runs as a job's owner, through a clerk."""
