"""Trees in threads: each page is parsed in a Twisted pool before its callback gets it."""
