"""The crawl's state: sent with a job, and committed after it."""
