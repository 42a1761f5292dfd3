"""What holds for the package as a whole."""

import ast
import configparser
import re
import sys
from collections import Counter, defaultdict
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import scrapy_offparse
from tests.crawling import OFFLINE, ROOT, as_options, python

TREES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for path in (ROOT / "scrapy_offparse").rglob("*.py")
}


def imported_at_run_time(node):
    match node:
        case ast.If(ast.Name("TYPE_CHECKING")):
            return
        case ast.Import(names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module, _, 0):
            yield module
    for child in ast.iter_child_nodes(node):
        yield from imported_at_run_time(child)


def test_the_declared_requirements_are_exactly_what_is_imported():
    packages = {m.partition(".")[0] for tree in TREES.values() for m in imported_at_run_time(tree)}
    packages -= {"scrapy_offparse", *sys.stdlib_module_names}
    providers = packages_distributions()
    imported = {canonicalize_name(providers.get(name, [name])[0]) for name in packages}
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lines = setup["options"]["install_requires"].strip().splitlines()
    assert imported == {canonicalize_name(Requirement(line).name) for line in lines}


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(path)
    assert "Addon" in homes
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_every_public_name_is_found_on_demand():
    for name in scrapy_offparse.__all__:
        assert getattr(scrapy_offparse, name).__name__ == name
    assert not hasattr(scrapy_offparse, "Missing")


@pytest.mark.skipif(sys.platform == "win32", reason="under Wine our entry point is not installed")
@pytest.mark.parametrize("command", ["version", "list"])
def test_a_project_that_does_not_use_us_imports_at_most_five_of_our_modules(tmp_path, command):
    (tmp_path / "scrapy.cfg").write_text("[settings]\ndefault = plain_settings\n")
    (tmp_path / "plain_settings.py").touch()
    done = python("-v", "-m", "scrapy", command, *as_options(OFFLINE), cwd=tmp_path)
    assert done.returncode == 0, done.stderr[-2000:]
    ours = set(re.findall(r"^import '(scrapy_offparse[\w.]*)'", done.stderr, re.MULTILINE))
    assert "scrapy_offparse.commands.offparse" in ours, "the package must be installed"
    assert len(ours) <= 5, ours


def test_no_two_files_share_a_name():
    names = Counter(Path(path).name for path in TREES)
    assert [name for name, count in names.items() if count > 1] == ["__init__.py"]
