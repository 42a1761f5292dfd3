"""A job's output and log lines, and who could tell that they were made ahead."""
