#!/usr/bin/env python3
"""Runs clang-tidy on the sources of a build, skipping those that passed before with this content.

usage: scripts/tidy.py BUILD_FOLDER [SOURCE]...
"""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "runnel"
PASSED = CACHE / "tidy"
# The release that .ci/run installs skips system headers, which makes it much faster than Debian's.
TIDY = shutil.which("clang-tidy", path=CACHE / "clang-tidy" / "bin") or "clang-tidy"


def output_of(command: list[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def split_command(command: str) -> tuple[str, list[str]]:
    """Returns the compiler and its flags, less the files and GCC's precompiled header."""
    compiler, *words = shlex.split(command)
    flags = []
    rest = iter(words)
    for word in rest:
        if word in ("-o", "-c", "-include"):
            next(rest)
        elif word not in ("-Winvalid-pch", "-fpch-preprocess"):
            flags.append(word)
    return compiler, flags


def fingerprint(settings: str, source: Path, compiler: str, flags: list[str]) -> str:
    """Covers the source and the headers of ours that it includes, wherever the checkout is."""
    rule = output_of([compiler, *flags, "-MM", str(source)])
    digest = hashlib.sha256((settings + " ".join(flags).replace(str(ROOT), "")).encode())
    for path in shlex.split(rule.replace("\\\n", " "))[1:]:
        digest.update(Path(path).read_bytes())
    return digest.hexdigest()


def passes(settings: str, source: Path, command: str) -> bool:
    compiler, flags = split_command(command)
    mark = PASSED / fingerprint(settings, source, compiler, flags)
    if mark.exists():
        return True
    tidy = [TIDY, "--quiet", str(source), "--", *flags, "-w"]  # Warnings are the builds' job.
    done = subprocess.run(tidy, check=False, capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout + done.stderr, flush=True)
        return False
    mark.touch()
    return True


def main(folder: str, *chosen: str) -> int:
    build = Path(folder).resolve()
    entries = json.loads((build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    sources = [Path(name).resolve() for name in chosen]
    sources = sources or [source for source in commands if build not in source.parents]
    settings = output_of([TIDY, "--version"]) + (ROOT / ".clang-tidy").read_text()
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda source: passes(settings, source, commands[source]), sources))
    print(f"clang-tidy: {results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
