"""Live objects: snapshot, compare, commit. Knows no pool."""
