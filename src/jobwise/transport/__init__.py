"""Versioned messages and the sockets that carry them."""
