"""`jobwise bisect`: which difference between a shell and a job makes it fail."""
