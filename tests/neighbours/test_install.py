"""The package works outside the checkout, from a wheel and from a git URL."""

import re
import shutil
import subprocess

import pytest

from tests.crawling import ROOT, python


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    shutil.copytree(ROOT / "scrapy_offparse", folder / "scrapy_offparse")
    for name in ("setup.cfg", "pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_a_crawl(source, example, tmp_path, monkeypatch, way):
    if way == "wheel":
        built = python("-m", "build", "--wheel", "--no-isolation", cwd=source)
        assert built.returncode == 0, built.stderr
        (requirement,) = source.glob("dist/*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Release"]):
            subprocess.run(["git", *arguments], cwd=source, check=True, capture_output=True)
        requirement = f"git+{source.as_uri()}"
    target = tmp_path / "installed"
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    installed = python("-m", "pip", "install", *offline, "--target", target, requirement)
    assert installed.returncode == 0, installed.stderr
    assert (target / "scrapy_offparse" / "py.typed").exists()

    monkeypatch.setenv("PYTHONPATH", str(target))
    found = python("-c", "import scrapy_offparse as p; print(p.__file__)", cwd=example)
    assert found.stdout.startswith(str(target))
    options = ["-s", "OFFPARSE_POOL=process", "-s", "OFFPARSE_MIN_SIZE=0"]
    done = python("-m", "scrapy", "crawl", "catalog", *options, cwd=example)
    assert "'item_scraped_count': 300" in done.stderr
    stats = dict(re.findall(r"'offparse/callbacks/([\w/]+)': (\d+)", done.stderr))
    # Only a check keeps a page on the reactor, and one page in 50 is checked at most.
    assert stats["reactor"] == stats["reactor/checked"]
    assert int(stats["process"]) > 280
