"""What keeps a job's result equal to a run on the reactor. Knows no pool."""
