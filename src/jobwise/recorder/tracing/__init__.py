"""The tracer: the process that follows a job's processes with ptrace."""
