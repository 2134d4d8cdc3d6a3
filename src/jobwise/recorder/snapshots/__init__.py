"""Takes small cores of processes, and has their symbols read."""
