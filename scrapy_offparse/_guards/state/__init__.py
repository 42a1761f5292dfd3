"""Live objects: snapshot, compare, commit."""
