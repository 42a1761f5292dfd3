"""Packs the project as an egg for scrapyd: python setup.py bdist_egg"""

from setuptools import find_packages, setup

setup(
    name="example",
    version="1.0",
    packages=find_packages(),
    entry_points={"scrapy": ["settings = example.settings"]},
)
