"""Rules for processes that died of a fault."""
