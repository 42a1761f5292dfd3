"""The spiders that hold a large table, with a small one, to show what its size costs."""

from benchmarks.spiders import plain


class Lookup(plain.Lookup):
    size = 2000


class Seen(plain.Seen):
    size = 100
