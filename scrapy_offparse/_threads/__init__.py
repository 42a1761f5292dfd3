"""Trees in the Twisted thread pool."""
