"""The crawling process's side of the process pool."""
