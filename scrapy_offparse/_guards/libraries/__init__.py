"""Treats the libraries that a job runs as state."""
