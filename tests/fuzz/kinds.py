"""What the state is, and how it is read and written.

In the code, $x is the state. ``page`` is a number, and ``key`` a letter that several pages share.
What goes into ``got`` is yielded, so it must be a copy: a later write would race with the export.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    first: str
    later: str
    """The value that replaces the first."""
    edit: str
    """A change in place, as the alternative to replacing."""
    reads: tuple
    writes: tuple
    commuting: tuple = ()
    """Writes whose result is the same in any order."""
    module: str = ""
    is_item: bool = False


NUMBER = Kind(
    "17",
    "22",
    "",
    reads=("$x", "$x * 10 + page", "$x > 20"),
    writes=(
        "$x += 1",
        "$x = $x + page",
        "$x += 1\ngot = $x",
        "got = $x\n$x = 15 + page",
        "$x = 15 + page",
        "$x = max($x, 18 + page)",
        "$x = $x * 2 % 31 + 1",
        "$x += 1\nif $x % 2:\n    got = 'odd'",
    ),
    commuting=("$x += 1", "$x = $x + 1", "$x += page"),
)
LIMIT = Kind(
    "17",
    "18",
    "",
    reads=("$x < 18",),
    writes=(
        "if $x < 21:\n    $x += 1\n    got = 'taken'",
        "$x += 1\nif $x > 21:\n    got = 'over'",
        "if $x > 14:\n    $x -= 1\n    got = $x",
    ),
)
NUMBERS = {"number": NUMBER, "limit": LIMIT}
RECORD = "@dataclasses.dataclass\nclass Record:\n    count: int\n    tags: list\n    name: str = ''"
PRODUCT = """
class Product(scrapy.Item):
    count = scrapy.Field()
    tags = scrapy.Field()
    name = scrapy.Field()
"""
SEVERAL = """
class Several(dict):
    def __setitem__(self, key, value):
        self.setdefault(key, []).append(value)

    def __missing__(self, key):
        return [key]
"""
RECENT = """
class Recent(list):
    dropped = 0

    def append(self, value):
        super().append(value)
        if len(self) > 3:
            self.dropped += self.pop(0)

    def __repr__(self):
        return f"Recent({list(self)}, {self.dropped})"
"""
CASELESS = """
class Caseless(set):
    def add(self, word):
        super().add(word.upper())

    def __contains__(self, word):
        return super().__contains__(word.upper())

    def __repr__(self):
        return f"Caseless({sorted(self)})"
"""
PRICE = """
class Price(int):
    def __new__(cls, amount, unit):
        price = super().__new__(cls, amount)
        price.unit = unit
        return price

    def __add__(self, other):
        return Price(int(self) + other, self.unit)

    def __repr__(self):
        return f"{int(self)} {self.unit}"
"""

KINDS = {
    **NUMBERS,
    "float": Kind("0.1", "1e16", "", ("$x",), ("$x += 0.1 * page", "$x += 1.0", "$x *= 1.1")),
    "text": Kind("'x'", "'y'", "", ("$x + key",), ("$x += key", "got = $x\n$x = key")),
    "tuple": Kind("()", "(9,)", "", ("$x", "len($x)"), ("$x += (page,)", "$x = (*$x[-2:], key)")),
    "Counter": Kind(
        "collections.Counter(all=1)",
        "collections.Counter(all=5, b=2)",
        "$x['a'] += 10",
        reads=("$x[key]", "$x.most_common(2)", "sum($x.values())"),
        writes=("$x[key] += 1", "$x.update([key, 'all'])", "$x[key] += 1\ngot = $x[key]"),
        commuting=("$x['all'] += 1",),
    ),
    "dict": Kind(
        "{'all': 0, 'a': 1}",
        "{'all': 4, 'b': 7, 'c': 2}",
        "$x.update(a=40, z=1)",
        reads=("$x.get(key)", "key in $x", "len($x)", "list($x.items())", "dict($x)"),
        writes=(
            "$x[key] = $x.get(key, 0) + 1",
            "got = $x.setdefault(key, page)",
            "got = $x.pop(key, None)",
            "$x[key] = page",
            "$x[page] = len($x)",
            "$x.update({key: page})",
            "$x[key] = $x.pop(key, 0) + 1",
            "if key in $x:\n    del $x[key]\nelse:\n    $x[key] = page",
            "$x = {**$x, key: page}",
        ),
        commuting=("$x['all'] += 1", "$x['all'] = $x.get('all', 0) + page"),
        is_item=True,
    ),
    "nested": Kind(
        "{'rows': [], 'sums': {'all': 0}}",
        "{'rows': [8], 'sums': {'all': 3}}",
        "$x['rows'].append(99)",
        reads=("list($x['rows'])", "$x['sums']['all']", "json.dumps($x)"),
        writes=(
            "$x['rows'].append(page)",
            "$x.setdefault(key, []).append(page)",
            "$x.setdefault(key, {'n': 0})['n'] += 1",
            "$x[key] = $x['rows']\n$x[key].append(page)",
            "got = list($x['rows'])\n$x['rows'] = [page]",
        ),
        commuting=("$x['sums']['all'] += 1",),
        is_item=True,
    ),
    "defaultdict": Kind(
        "collections.defaultdict(list)",
        "collections.defaultdict(list, a=[9])",
        "$x['b'].append(99)",
        reads=("list($x.get(key, ()))", "list($x)"),
        writes=("$x[key].append(page)", "got = len($x[key])", "$x[key] += [page]"),
    ),
    "list": Kind(
        "[3, 1, 2]",
        "[7, 8, 9, 6]",
        "$x.append(99)",
        reads=("list($x)", "len($x)", "$x[-1:]", "page in $x", "sum($x)"),
        writes=(
            "$x.append(page)",
            "$x.extend([page, page])",
            "$x += [page]",
            "$x.insert(0, page)",
            "got = $x.pop() if $x else None",
            "$x[0] += page",
            "$x.append(page)\n$x.sort()",
            "if len($x) < 6:\n    $x.append(page)\n    got = 'taken'",
            "$x.append(page)\nif len($x) > 4:\n    got = list($x)\n    $x.clear()",
        ),
        commuting=("$x.append(0)",),
    ),
    "deque": Kind(
        "collections.deque([1], maxlen=3)",
        "collections.deque([5, 6], maxlen=4)",
        "$x.appendleft(99)",
        reads=("list($x)",),
        writes=("$x.append(page)", "$x.rotate()\ngot = $x[0]"),
    ),
    "seen-set": Kind(
        "set()",
        "{'a', 'z'}",
        "$x.add('b')",
        reads=("key in $x", "len($x)", "sorted($x)", "sorted($x & {'a', 'b'})"),
        writes=(
            "if key not in $x:\n    $x.add(key)\n    got = 'new'",
            "got = key in $x\n$x.add(key)",
            "before = len($x)\n$x.add(key)\ngot = len($x) > before",
            "got = sorted({key, 'c'} - $x)\n$x.update(got)",
            "$x ^= {key}",
            "$x.discard('a')\n$x.add(key)",
        ),
        commuting=("$x.add(key)", "$x |= {key}"),
    ),
    "memo": Kind(
        "{}",
        "{'a': ['known']}",
        "$x.clear()",
        reads=("repr($x.get(key))",),
        writes=(
            "if key not in $x:\n    $x[key] = key.upper()\ngot = $x[key]",
            "if key not in $x:\n    $x[key] = page\ngot = $x[key]",
            "try:\n    got = $x[key]\nexcept KeyError:\n    got = $x[key] = key * 2",
            "if key not in $x:\n    $x[key] = []\n$x[key].append(page)",
        ),
    ),
    "lazy set-up": Kind(
        "None",
        "{'made': -1}",
        "",
        reads=("$x is None",),
        writes=(
            "if $x is None:\n    $x = {'made': page}\ngot = $x['made']",
            "if not $x:\n    $x = {'made': 0}\n$x['made'] += 1",
        ),
    ),
    "large dict": Kind(
        "{i: i * i for i in range(1500)}",
        "{i: -i for i in range(1200)}",
        "$x.update({1: 'one', 4: 'four'})",
        reads=("$x.get(page)", "len($x)", "list($x.values())[:6]"),
        writes=(
            "$x[page % 3] = page",
            "$x[2000 + page] = len($x)",
            "got = $x.pop(page % 3, None)",
            "$x[-1] = $x.get(-1, 0) + 1",
        ),
        commuting=("$x[700] += 1",),
    ),
    "large set": Kind(
        "set(range(2, 1500))",
        "set(range(4, 1300))",
        "$x.discard(3)",
        reads=("page in $x", "len($x)"),
        writes=(
            "if page % 3 not in $x:\n    $x.add(page % 3)\n    got = 'new'",
            "$x.discard(page)\n$x.add(-page)",
        ),
        commuting=("$x.add(-page)",),
    ),
    "large rows": Kind(
        "[{'n': i} for i in range(1100)]",
        "[{'n': -i} for i in range(1200)]",
        "$x[2]['n'] = 99",
        reads=("$x[page]['n']", "sum(row['n'] for row in $x)"),
        writes=("$x[page % 2]['n'] += 1", "$x.append({'n': page})", "got = $x.pop(0)['n']"),
        commuting=("$x[900]['n'] += 1",),
    ),
    "dict subclass": Kind(
        "Several()",
        "Several(a=[9])",
        "$x['b'] = 99",
        reads=("list($x[key])", "repr($x)", "key in $x"),
        writes=("$x[key] = page", "$x[key] = page\ngot = len($x[key])", "got = $x.pop(key, None)"),
        module=SEVERAL,
    ),
    "list subclass": Kind(
        "Recent([1, 2])",
        "Recent([7, 8, 9])",
        "$x.append(99)",
        reads=("repr($x)", "$x.dropped", "$x[-1]"),
        writes=("$x.append(page)", "$x.append(page)\ngot = $x.dropped", "$x.dropped += 1"),
        module=RECENT,
    ),
    "set subclass": Kind(
        "Caseless()",
        "Caseless({'A', 'z'})",
        "$x.add('b')",
        reads=("key in $x", "repr($x)"),
        writes=("got = key in $x\n$x.add(key)", "$x.add(key)"),
        module=CASELESS,
    ),
    "int subclass": Kind(
        "Price(3, 'EUR')",
        "Price(8, 'USD')",
        "",
        reads=("repr($x)", "$x.unit", "$x * 2"),
        writes=("$x += page", "$x = $x + 1\ngot = repr($x)", "$x.unit = key"),
        module=PRICE,
    ),
    "dataclass": Kind(
        "Record(0, [])",
        "Record(5, ['x'], 'later')",
        "$x.count += 10",
        reads=("$x.count", "dataclasses.asdict($x)", "repr($x)"),
        writes=("$x.name = key", "$x.tags.append(key)", "$x.count += 1\ngot = $x.count"),
        commuting=("$x.count += 1",),
        module=RECORD,
        is_item=True,
    ),
    "Item": Kind(
        "Product(count=0, tags=[])",
        "Product(count=5, tags=['x'], name='later')",
        "$x['count'] += 10",
        reads=("$x['count']", "$x.get('name')", "list($x['tags'])"),
        writes=(
            "$x['name'] = key",
            "$x['tags'].append(key)",
            "got = $x.setdefault('name', key)",
            "itemadapter.ItemAdapter($x)['count'] += page",
        ),
        commuting=("$x['count'] += 1",),
        module=PRODUCT,
        is_item=True,
    ),
}
