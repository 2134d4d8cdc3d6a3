"""Decides what runs where. No I/O and no clock: events and the time go in, effects come out."""
