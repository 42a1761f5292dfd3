"""Fast links, and duplicate requests that are dropped before they are built."""
