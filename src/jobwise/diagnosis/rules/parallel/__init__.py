"""Rules for jobs of many ranks, workers or nodes."""
