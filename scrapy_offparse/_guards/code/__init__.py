"""Reads code and classifies types. It changes nothing, and is never the only guard."""
