"""Runs some pages in a worker and on the reactor, and compares."""
