"""Rules that go by what a job or a log says."""
