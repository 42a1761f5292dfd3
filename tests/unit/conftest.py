import importlib.util
import itertools
import sys
import textwrap

import pytest

_numbers = itertools.count()


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    """Imports source text from a file, as one of a project's modules."""

    def load(source):
        name = f"project_{next(_numbers)}_module"
        path = tmp_path / f"{name}.py"
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        return module

    return load
