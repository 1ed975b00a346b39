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
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "runnel"
PASSED = CACHE / "tidy"
# The release that .ci/run installs skips system headers, which makes it much faster than Debian's.
TIDY = shutil.which("clang-tidy", path=CACHE / "clang-tidy" / "bin") or "clang-tidy"

# Parsing the system's headers is half the work, so each of these lists is parsed once.
COMMON_HEADERS = """algorithm array chrono cmath condition_variable deque functional map memory
    mutex numeric optional random span sstream thread variant absl/container/flat_hash_map.h
    absl/container/flat_hash_set.h absl/functional/function_ref.h absl/status/statusor.h"""
PROTOBUF_HEADERS = "filesystem google/protobuf/map_field.h google/protobuf/message.h"
FOLDER_HEADERS = {"io": PROTOBUF_HEADERS, "tools": PROTOBUF_HEADERS, "tests": "gmock/gmock.h"}
# A precompiled header serves only sources with its own code generation, so all get these flags.
SHARED_FLAGS = ["-std=c++20", "-O2", "-DNDEBUG", "-march=native", "-w"]


class PrecompiledHeaders:
    """Makes them on demand, with the Clang that stands beside clang-tidy if there is one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.clang = next(Path(TIDY).parent.glob("clang++-[0-9]*"), None)
        self.lock = threading.Lock()

    def flags_for(self, source: Path) -> list[str]:
        if self.clang is None:
            return []
        top = source.relative_to(ROOT).parts[0]
        header = self.folder / f"{top if top in FOLDER_HEADERS else 'common'}.h"
        with self.lock:
            if not header.exists():
                names = f"{COMMON_HEADERS} {FOLDER_HEADERS.get(top, '')}".split()
                header.write_text("".join(f"#include <{name}>\n" for name in names))
                command = [str(self.clang), *SHARED_FLAGS, "-fpch-instantiate-templates"]
                output_of([*command, "-x", "c++-header", str(header), "-o", f"{header}.pch"])
        return ["-include-pch", f"{header}.pch"]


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


def passes(settings: str, headers: PrecompiledHeaders, source: Path, command: str) -> bool:
    compiler, flags = split_command(command)
    mark = PASSED / fingerprint(settings, source, compiler, flags)
    if mark.exists():
        return True
    flags = [flag for flag in flags if not flag.startswith(("-O", "-f", "-m", "-pthread"))]
    tidy = [TIDY, "--quiet", str(source), "--", *flags, *SHARED_FLAGS, *headers.flags_for(source)]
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
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(cores) as pool:
        headers = PrecompiledHeaders(Path(scratch))
        results = list(
            pool.map(lambda source: passes(settings, headers, source, commands[source]), sources)
        )
    print(f"clang-tidy: {results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
