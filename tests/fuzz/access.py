"""Spells a case's reads and writes of its state."""

import re
from textwrap import indent

ASSIGNMENT = re.compile(r"^( *)\$x (\S?)= (.*)$", re.MULTILINE)
ATTRIBUTE = re.compile(r"(.+)\.value_\$n")
ENTRY = re.compile(r'(.+)\["value_\$n"\]')
FIELD = 'field = "_".join(["value", str($n)])'
LIBRARY_CALLS = {
    "sorted": "got = []\nsorted(title.split(), key=lambda word: got.append(visit(word)) or word)",
    "re.sub": 'got = re.sub(r"\\d+", lambda match: repr(visit(match)), title)',
    "MapCompose": "got = itemloaders.processors.MapCompose(str.strip, visit, repr)([title])",
}


def lines(*parts):
    return "\n".join(part for part in parts if part)


def block(head, *body):
    return f"{head}\n{indent(lines(*body), '    ')}"


def outside_class(code):
    return re.sub(r"\bself\b", "spider", code)


def spell(code, home, spelling="direct"):
    """``code`` with a way to the home in the place of $x."""
    before, get, put = _way(home, spelling, assigns=bool(ASSIGNMENT.search(code)))

    def through_put(match):
        margin, operator, value = match.groups()
        return margin + put.replace("$v", f"$x {operator} {value}" if operator else value)

    if put:
        code = ASSIGNMENT.sub(through_put, code)
    elif get.startswith("value_") and ASSIGNMENT.search(code):
        before = f"global {get}"
    return lines(before, code.replace("$x", get))


def _way(home, spelling, assigns):
    """A line to come first, an expression, and a statement if that can't be assigned to."""
    attribute, entry = ATTRIBUTE.fullmatch(home.get), ENTRY.fullmatch(home.get)
    if spelling == "alias" and not assigns:
        return f"held = {home.get}", "held", ""
    if spelling == "direct" or home.put:
        return "", home.get, home.put
    if not (match := attribute or entry):
        return ("", home.get, "") if spelling == "alias" else (FIELD, "globals()[field]", "")
    owner = match[1]
    if spelling == "alias":
        return f"owner = {owner}", "owner" + home.get.removeprefix(owner), ""
    if entry:
        return FIELD, f"{owner}[field]", ""
    if spelling == "vars" and home.has_vars:
        return FIELD, f"vars({owner})[field]", ""
    return FIELD, f"getattr({owner}, field)", f"setattr({owner}, field, $v)"


def visit(case):
    """Statements that use the state for one page, and leave what they saw in ``got``."""
    read = case.read and f"got = got, {case.read}" if case.write else f"got = {case.read}"
    if case.two_names:
        read = read.replace("$x", "self.twin_$n")
    rare, usual = (case.write, read) if case.write else (read, "")
    if case.only_page is not None:
        rare = block(f"if page == {case.only_page}:", rare)
    code = spell(lines("got = None", rare, usual), case.home, case.spelling)
    return lines(code, case.home.effect)


def routed(case, extra):
    """The visit as code for the callback, for its class and for its module."""
    body, arguments = visit(case), f"response, page, key{extra}"
    if case.route == "method":
        method = block(f"def visit_$n(self, {arguments}):", body, "return got")
        return f"got = self.visit_$n({arguments})", method, ""
    if case.route == "function":
        function = block(f"def visit(self, {arguments}):", body, "return got")
        return f"got = visit(self, {arguments})", "", outside_class(function)
    if case.route in LIBRARY_CALLS:
        function = block("def visit(_):", body, "return repr(got)")
        return lines(function, LIBRARY_CALLS[case.route]), "", ""
    return body, "", ""
