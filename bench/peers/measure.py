"""What the comparisons share: their arguments, and running a program that times itself."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

Command = Sequence[str | Path]


def absolute(path: str) -> Path:
    return Path(path).resolve()


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("envs", type=absolute, help="the folder that install_peers filled")
    parser.add_argument("--build", type=absolute, default="build", help="Runnel's build folder")
    parser.add_argument("--cores", type=int, default=2, help="every program gets this many")
    parser.add_argument(
        "--rounds", type=int, default=3, help="how often Runnel and the fastest peer take turns"
    )


def pin_to_cores(count: int) -> None:
    """Limits this process, and all that it starts."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def output(command: Command, folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{Path(command[0]).name} failed: {done.stderr.strip()[-300:]}")
    return done.stdout


def reported(command: Command, folder: Path) -> dict[str, float]:
    """Runs a command that prints its figures as a JSON object."""
    return dict(json.loads(output(command, folder)))


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"
