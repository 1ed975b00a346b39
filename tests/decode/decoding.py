"""What the checks of `runnel decode` share."""

import json
import struct
import subprocess
from pathlib import Path
from typing import Any


def write_certain_logits(path: Path, items: list[str], characters: str, certainty: float) -> None:
    """Gives each character of each item a frame. A "-" is the blank, which also pads."""
    frames = max(map(len, items))
    shape = (frames, len(items), len(characters) + 1)
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}\n".encode()
    values = [
        certainty * (item.ljust(frames, "-")[t] == character)
        for t in range(frames)
        for item in items
        for character in characters + "-"
    ]
    start = b"\x93NUMPY\1\0" + struct.pack("<H", len(header))
    path.write_bytes(start + header + struct.pack(f"<{len(values)}f", *values))


def decode(runnel: str, *arguments: str | Path) -> Any:
    """The items that the command gives as JSON."""
    output = subprocess.check_output([runnel, "decode", "--json", *arguments])
    return json.loads(output)["items"]
