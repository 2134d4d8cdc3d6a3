"""What happened to a job, and what is concluded from that."""
