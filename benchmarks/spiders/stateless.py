"""The stateful news spider without its state, to show what the state costs."""

from benchmarks.spiders import plain


class Stateful(plain.News):
    pass
