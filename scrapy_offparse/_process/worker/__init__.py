"""Code that runs only in a worker process."""
