import pickle
import random
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from scrapy_offparse._guards.state.watch import Edit, Watch, apply


class Plain:
    pass


@dataclass(slots=True, eq=False)
class Slotted:
    a: object = None
    b: object = None


class Tagged(list):
    pass


MAKERS = [
    *(list, dict, set, deque, bytearray, Counter, OrderedDict, lambda: defaultdict(list)),
    *(Plain, Slotted, Tagged, SimpleNamespace),
]
ATOMS = [0, 1, True, 1.0, "a", None, (1, 2)]


def edit_one(rng, nodes):
    node, key = rng.choice(nodes), rng.choice("ab")
    value, removes = rng.choice(rng.choice([ATOMS, nodes])), rng.random() < 0.4
    if isinstance(node, Plain | Slotted | SimpleNamespace) or (type(node) is Tagged and key == "a"):
        delattr(node, key) if removes and hasattr(node, key) else setattr(node, key, value)
    elif type(node) is OrderedDict and key in node and rng.random() < 0.5:
        node.move_to_end(key)
    elif isinstance(node, dict):
        key = rng.choice([key, key, 1, 1.0])
        node.pop(key, None) if removes else node.__setitem__(key, value)
    elif isinstance(node, set):
        (node.discard if removes else node.add)(rng.choice(ATOMS))
    elif removes and node:
        rng.choice([node.pop, node.reverse])()
    else:
        node.append(rng.randrange(3) if type(node) is bytearray else value)


def graph(seed):
    rng = random.Random(seed)
    nodes = [rng.choice(MAKERS)() for _ in range(4)]
    for _ in range(12):
        edit_one(rng, nodes)
    return nodes, rng


def picture(nodes):
    """Each node's contents, with their order and types, and other nodes by number."""
    numbers = {id(node): f"node {index}" for index, node in enumerate(nodes)}

    def name(value):
        return numbers.get(id(value)) or repr(value)

    def contents(node):
        if isinstance(node, dict):
            return [(repr(key), name(value)) for key, value in node.items()]
        if isinstance(node, set):
            return sorted(map(repr, node))
        return list(map(name, node)) if hasattr(node, "__iter__") else []

    def fields(node):
        names = getattr(node, "__dict__", "ab")
        return [(key, name(getattr(node, key, "unset"))) for key in names]

    return [(contents(node), fields(node)) for node in nodes]


def carry_over(edit, nodes, twins):
    """As the wire does: what both sides have is pointed at, and the rest is copied."""
    twin_of = dict(zip(map(id, nodes), twins, strict=True))

    def cross(value):
        if type(value) is tuple:
            return tuple(map(cross, value))
        return twin_of.get(id(value), value)

    items = edit.items and list(map(cross, edit.items))
    return Edit(cross(edit.target), items, edit.fields and dict(map(cross, edit.fields.items())))


def test_random_edits_are_noticed_and_repeated_on_a_twin():
    changes = 0
    for seed in range(3000):
        (nodes, rng), (twins, _) = graph(seed), graph(seed)
        watch, before = Watch(nodes, pickle.dumps), picture(nodes)
        assert watch.edits() == []
        for _ in range(rng.randint(1, 5)):
            edit_one(rng, nodes)
        if picture(nodes) != before:
            changes += 1
            assert watch.changed(), (seed, before, picture(nodes))
        for edit in watch.edits():
            apply(carry_over(edit, nodes, twins))
        assert picture(twins) == picture(nodes), (seed, before)
    assert changes > 2000


def test_only_the_object_that_changed_is_edited_however_deep_it_is():
    inner = [1]
    watch = Watch([{"a": (Slotted(inner),), "b": [2]}], pickle.dumps)
    inner.append(3)
    (edit,) = watch.edits()
    assert edit.target is inner and edit.items == [1, 3]


def test_a_skipped_object_is_not_entered():
    inner = []
    watch = Watch([[inner]], pickle.dumps, skip=[id(inner)])
    inner.append(1)
    assert not watch.changed()


def test_a_closure_is_watched():
    def counter():
        count = 0

        def step():
            nonlocal count
            count += 1
            return count

        return step

    step, twin = counter(), counter()
    watch = Watch([step], pickle.dumps)
    step()
    (edit,) = watch.edits()
    apply(edit._replace(target=twin.__closure__[0]))
    assert twin() == 2


@pytest.mark.parametrize(
    ("value", "change"), [(iter([1, 2]), next), (random.Random(1), random.Random.random)]
)
def test_hidden_progress_is_noticed_but_cannot_be_repeated(value, change):
    watch = Watch([value], pickle.dumps)
    assert not watch.changed()
    change(value)
    assert watch.changed() and watch.edits() is None


def test_a_new_value_does_not_disturb_a_loop_over_the_dict():
    table = {"a": 1, "b": 2, "c": 3}
    del table["a"]
    values = iter(table.values())
    next(values)
    apply(Edit(table, [("b", 2), ("c", 4)]))
    assert list(values) == [4]
