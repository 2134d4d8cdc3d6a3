"""Signatures: known messages of known tools. The TOML files here are read in order of name."""
