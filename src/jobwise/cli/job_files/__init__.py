"""The commands for other schedulers' job files and clients."""
