"""Starts, feeds and ends the processes. It knows only bytes."""
