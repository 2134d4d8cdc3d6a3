"""Runs DAGMan files. A DAG is a job that takes no CPU, and that submits its nodes as jobs."""
