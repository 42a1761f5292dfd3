"""Code that runs only in a worker. `job` tells a job's story."""
