"""The commands of Grid Engine."""
