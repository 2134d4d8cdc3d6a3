"""A pool's state and settings, and what it tells its clients."""
