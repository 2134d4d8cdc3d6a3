"""The Python API, which finds or starts the pool's server."""
