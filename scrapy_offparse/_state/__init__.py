"""What a callback can touch: snapshot, compare, commit. Knows no pool."""
