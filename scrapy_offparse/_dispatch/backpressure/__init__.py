"""Keeps a crawl from running ahead of the pools."""
