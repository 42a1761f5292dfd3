"""State that lives in a module other than the spider's."""

NOTES = []
LIMIT = 0
hits = 0


def hit():
    global hits
    hits += 1


class Registry:
    seen = set()

    @classmethod
    def note(cls, value):
        cls.seen.add(value)


class Tally:
    def __init__(self):
        self.count = 0

    def bump(self):
        self.count += 1
