"""Runs tests on a Windows build of Python under Wine: windows.py FOLDER [pytest arguments]

FOLDER keeps that Python between runs. Needs Debian or the like, micromamba, and root or sudo.
"""

import configparser
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTHON_VERSION = "3.11"
TESTS = [
    "tests/exactness/test_libraries.py",
    "tests/exactness/test_sealed.py",
    "tests/test_faults.py",
    "tests/test_feeds.py",
    "tests/test_order.py",
    "tests/test_outputs.py",
    "tests/test_shared_state.py",
    "tests/test_spider.py",
    "tests/unit/compat",
    "tests/unit/workers/sending",
    "tests/unit/workers/wire",
    "tests/unit/guards/state",
]
COMPILER = "x86_64-w64-mingw32-gcc"
DEBIAN_PACKAGES = {
    "wine": ["wine", "wine64"],
    COMPILER: ["gcc-mingw-w64-x86-64-win32"],
    "ip": ["iproute2"],
}
# pip judges environment markers by the system that it runs on, so it would leave these out.
ONLY_ON_WINDOWS = ["colorama", "tzdata"]
# Rust's standard library takes its random numbers from this function, which Wine 8 doesn't have.
RANDOM_SOURCE = """
#include <windows.h>
#include <bcrypt.h>

__declspec(dllexport) int WINAPI ProcessPrng(unsigned char *buffer, size_t length) {
    return BCryptGenRandom(NULL, buffer, (ULONG)length, BCRYPT_USE_SYSTEM_PREFERRED_RNG) == 0;
}
"""


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def install_tools():
    missing = [
        p for tool, names in DEBIAN_PACKAGES.items() if not shutil.which(tool) for p in names
    ]
    if missing:
        apt = [*["sudo"] * bool(os.getuid()), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
        run(*apt, "update", "-qq")
        run(*apt, "install", "-y", "-qq", "--no-install-recommends", *missing)


def requirements():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lists = setup["options"]["install_requires"], setup["options.extras_require"]["test"]
    declared = [line for text in lists for line in text.splitlines() if line]
    # numpy calls functions that Wine's C library lacks.
    return [line for line in declared if line != "numpy"] + ONLY_ON_WINDOWS


def install_python(home):
    wanted, receipt = requirements(), home / "installed.txt"
    description = "\n".join([PYTHON_VERSION, *wanted])
    if receipt.exists() and receipt.read_text() == description:
        return
    if not shutil.which("micromamba"):
        sys.exit("micromamba is needed, to get a Windows Python from conda-forge.")
    shutil.rmtree(home, ignore_errors=True)
    conda = ["--platform=win-64", "--channel=conda-forge", f"python={PYTHON_VERSION}"]
    run("micromamba", "create", "--quiet", "--yes", "--prefix", home, *conda)
    libraries = home / "Lib" / "site-packages"
    wheels = ["--platform=win_amd64", f"--python-version={PYTHON_VERSION}", "--only-binary=:all:"]
    run(sys.executable, "-m", "pip", "install", "-q", f"--target={libraries}", *wheels, *wanted)
    library = ["-shared", "-o", home / "bcryptprimitives.dll", "-x", "c", "-", "-lbcrypt"]
    run(COMPILER, *library, input=RANDOM_SOURCE, text=True)
    receipt.write_text(description)


def run_tests(folder, arguments):
    environment = {
        **os.environ,
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": "-all",
        # Or Wine offers to download .NET and a browser engine, and holds a crash in a debugger.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=d",
        "TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "",
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    # A new network namespace has no interface but loopback.
    isolated = ["unshare", "--net", *["--map-root-user"] * bool(os.getuid())]
    isolated += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    pytest = [folder / "python" / "python.exe", "-m", "pytest", "-q", "-rfEs", "-m", "not slow"]
    pytest += ["-p", "no:cacheprovider", *(arguments or ["-n", "2", "--dist", "loadfile", *TESTS])]
    # Python under Wine can't use a terminal or a file as a standard stream, so all three are pipes.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*isolated, "wine", *pytest], cwd=ROOT, env=environment, **pipes) as wine:
        try:
            wine.stdin.close()
            while output := wine.stdout.read1():
                sys.stdout.buffer.write(output)
                sys.stdout.flush()
            return wine.wait()
        finally:
            # Ends the processes of this WINEPREFIX alone.
            subprocess.run(["wineserver", "--kill"], env=environment)


def main(folder, *arguments):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    install_tools()
    install_python(folder / "python")
    (folder / "python/Lib/site-packages/checkout.pth").write_text(f"Z:{ROOT}\n")
    return run_tests(folder, arguments)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
