"""The process that acts as a job's owner for the server."""
