"""Finishes the system calls that tracing interrupts."""
