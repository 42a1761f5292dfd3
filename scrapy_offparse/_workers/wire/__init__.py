"""What crosses the pipe between the crawling process and a worker."""
