"""Why a job has not started, and when it may."""
