"""Sends an explanation by mail, or to a chat's webhook."""
