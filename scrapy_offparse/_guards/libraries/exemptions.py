"""Which of a library's state is known not to matter, and so is left out of the watch."""

from __future__ import annotations

import sys
from collections.abc import Container
from functools import cache

from scrapy_offparse._compat import page_objects

# Each process has its own, and `process` hands a job the parts that code can depend on.
_OF_THE_PROCESS = (
    *("sys", "gc", "logging", "warnings", "_warnings", "_py_warnings", "threading", "_thread"),
    *("importlib", "_frozen_importlib", "_frozen_importlib_external", "zipimport", "asyncio"),
    *("_asyncio", "twisted.internet", "twisted.logger", "twisted.python.log", "pydispatch"),
    *("scrapy_offparse", "cloudpickle", "tblib", "psutil", "cProfile", "profiling", "_lsprof"),
    *("scrapy.utils.log", "coverage", "_distutils_hack"),
    "pydantic.v1.env_settings",  # one of its constants is an address
)
# Parts of the language, which our own guards run all the time.
_OF_THE_LANGUAGE = (
    *("inspect", "dis", "opcode", "ast", "_ast", "_ast_unparse", "linecache", "tokenize", "enum"),
    *("typing", "annotationlib", "types", "abc", "collections.abc", "_collections_abc", "copyreg"),
    *("contextlib", "weakref", "_weakrefset", "pickle", "marshal", "traceback", "faulthandler"),
    *("re._compiler", "re._parser", "re._constants", "sre_compile", "sre_parse", "_sre"),
)
_UNWATCHED = tuple(f"{name}." for name in (*_OF_THE_PROCESS, *_OF_THE_LANGUAGE))
# Their data are such parts too, or tables of classes and files. Only a patch to their code counts.
_CODE_ONLY = frozenset(
    {"os", "posix", "nt", "time", "random", "tempfile", "locale", "platform", "sysconfig"}
    | {"encodings", "builtins", "signal", "_signal", "scrapy.utils.trackref"}
)
_WELL_KNOWN = frozenset(
    {"scrapy", "parsel", "w3lib", "cssselect", "itemadapter", "itemloaders", "lxml", "jmespath"}
    | {"twisted", "zope", "attr", "attrs", "pydantic", "typing_extensions", "dateutil", "pytz"}
    | {"dateparser", "babel", "regex", "numpy", "pandas", "soupsieve", "web_poet", "idna"}
    | {"frostwork", "bs4", "rdflib", "pyparsing", "html5lib", "urllib3", "requests"}
    | {"price_parser", "phonenumbers", "strptime_patched", "calendar_patched", "pydantic_core"}
    | {"charset_normalizer", "incremental", "tldextract"}
    | sys.stdlib_module_names
)
_MEMOS = ("memo", "MEMO", "Factory__instances")
_OF_ANY_CLASS = ("_abc_impl", "_value2member_map_", "_inverted_", page_objects.FIELD_METHODS)
# Worked out from other state on first use, left over from the import, or empty between calls.
_DERIVED = {
    "scrapy.utils.httpobj": {"_entries_by_url", "_entries_by_object", "_string_results"},
    # A worker has its own: see `requests.part_from_the_crawl`.
    "scrapy.http.request": {"_request_ids", "_active_crawler", "_in_download_handler"},
    "urllib.parse": {"_safe_quoters", "_hextobyte", "_typeprog", "_hostprog", "_portprog"},
    "regex._regex_core": {"_locale_sensitive"},
    "regex._main": {"_locale_sensitive", "_named_args"},
    "regex.regex": {"_locale_sensitive", "_named_args"},
    "dateutil.tz._factories": {"_TzSingleton__instance"},
    **{name: {"_varsub", "_varsubb", "_varprog", "_varprogb"} for name in ("ntpath", "posixpath")},
    "base64": {
        "_a85chars",
        "_a85chars2",
        "_b85chars",
        "_b85chars2",
        "_b85dec",
        "_b32tab2",
        "_b32rev",
    },
    "w3lib.url": {"_token", "_quoted_string"},  # parts of a pattern, in the order of a set
    "uuid": {"_generate_time_safe"},  # which a worker does without
    "attr._compat": {"repr_context"},
    "attr._make": {"cls_counter"},
    "pyRdfa.termorcurie": {"_empty_bnode"},
    "rdflib.plugin": {"parser_name"},
    "typing_inspection.typing_objects": {"DEPRECATED_ALIASES_IDS"},
    "unidecode": {"Cache"},  # the constant tables of the modules that it has imported
    "bleach._vendor.parse": {"_parse_cache", "_safe_quoters", "_hextobyte"},  # as in urllib
    # Patterns, by the characters that they are compiled from.
    "html5lib._inputstream": {"charsUntilRegEx"},
    "bleach._vendor.html5lib._inputstream": {"charsUntilRegEx"},
    "readability.debug": {"uids", "uids_document"},  # numbers elements for its debug log alone
    "newspaper.text": {"_cached_stop_words"},  # each language's, as its file has them
    # Left by the last page, and set anew for the next before they are read.
    "inscriptis.model.html_element": {"canvas"},
    "boilerpy3.filters": {"potential_titles"},
    # The profiles are loaded once from its own files, and the tables made as it is imported.
    "langdetect.detector_factory": {"_factory"},
    "langdetect.utils.ngram": {"CJK_MAP", "CJK_CLASS"},
    "tldextract.tldextract": {"tlds_incl_private_trie", "tlds_excl_private_trie"},
}


@cache
def is_watched(module: str) -> bool:
    return not f"{module}.".startswith(_UNWATCHED)


@cache
def is_well_known(module: str) -> bool:
    """In these, whatever is called a cache only remembers what would be worked out again."""
    return module.partition(".")[0] in _WELL_KNOWN


def has_only_code_watched(module: str) -> bool:
    return module in _CODE_ONLY


def listed_as_derived(module: str) -> Container[str]:
    return _DERIVED.get(module, ())


def is_derived(module: str, name: str) -> bool:
    """Whether an attribute of a module, or of one of its classes or their instances, is."""
    if name in listed_as_derived(module) or name in _OF_ANY_CLASS:
        return True
    return is_well_known(module) and ("cache" in name.lower() or name.endswith(_MEMOS))
