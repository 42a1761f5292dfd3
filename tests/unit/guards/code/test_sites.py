import pytest

from scrapy_offparse._guards.code.sites import Use, read


def uses(function, name):
    return {mention.use for mention in read(function).mentions if mention.name == name}


@pytest.mark.parametrize(
    ("statement", "use"),
    [
        ("self.x = 1", Use.STORE),
        ("del self.x", Use.STORE),
        ("self.x += 1", Use.ADD),
        ("self.x -= len(key)", Use.ADD),
        ("self.x = self.x + 1", Use.ADD),
        ("self.x *= 2", Use.OTHER),
        ("self.x += self.x", Use.ADD | Use.OTHER),
        ("self.x = other.x + 1", Use.STORE | Use.OTHER),
        ("key = self.x = self.x + 1", Use.STORE | Use.OTHER),
        ("self.x[key] += 1", Use.ADD_AT),
        ("self.x[key] = self.x.get(key, 0) + 1", Use.ADD_AT),
        ("self.x[key] = self.x.get(other, 0) + 1", Use.LOOK | Use.PUT),
        ("self.x[key] *= 2", Use.LOOK | Use.PUT),
        ("self.x[key] = 1", Use.PUT),
        ("del self.x[key]", Use.LOOK | Use.PUT),
        ("return self.x[key]", Use.LOOK),
        ("return self.x[key][0].strip()", Use.LOOK),
        ("self.x[key].append(1)", Use.LOOK | Use.PUT),
        ("self.x[key]['a']['b'] = 1", Use.LOOK | Use.PUT),
        ("return self.x[1:]", Use.OTHER),
        ("return key not in self.x", Use.LOOK),
        ("return self.x in key", Use.OTHER),
        ("return key in self.x == other", Use.OTHER),
        ("return len(self.x)", Use.LOOK),
        ("self.x.add(key)", Use.PUT),
        ("self.x.setdefault(key, [])", Use.LOOK | Use.PUT),
        ("return self.x.add", Use.OTHER),
        ("return self.x.items()", Use.OTHER),
        ("self.x(key)", Use.CALL),
        ("print(self.x)", Use.OTHER),
        ("return [self.x.get(k) for k in key]", Use.LOOK),
        ("return (key in\n        self.x)", Use.LOOK),
    ],
)
def test_the_use_of_an_attribute(user_module, statement, use):
    module = user_module(f"def f(self, key, other):\n    {statement}")
    assert uses(module.f, "x") == {use}


def test_without_source_any_use_is_possible():
    namespace = {}
    exec("def f(self): self.x += 1", namespace)
    assert uses(namespace["f"], "x") == {Use.OTHER}


def test_names_strings_and_imports_of_nested_code_are_found(user_module):
    module = user_module("""
        def f(self, other):
            def inner():
                import json
                from ..shop import prices
                return TABLE["KEY"], type(self).mine, other.theirs
            return inner
    """)
    facts = read(module.f)
    assert facts.imports == {("json", 0), ("shop", 2)}
    assert facts.globals == {"TABLE", "type"}
    assert "KEY" in facts.strings
    assert {mention.name for mention in facts.mentions if mention.on_self} == {"mine"}
