"""Checks the links in README.md and docs/, and the names that from-tensorflow.md gives as ours."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def prose(page: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines, with those of fenced code left out."""
    in_code = False
    for number, line in enumerate(page.read_text(encoding="utf-8").splitlines(), 1):
        if line.lstrip().startswith("```"):
            in_code = not in_code
        elif not in_code:
            yield number, line


def anchors(page: Path) -> set[str]:
    """The fragments that GitHub gives the headings."""
    titles = (line.lstrip("#").strip() for _, line in prose(page) if re.match("#+ ", line))
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page: Path) -> Iterator[tuple[int, str]]:
    for number, line in prose(page):
        for link in re.findall(r"\]\(([^)\s]+)", re.sub("`[^`]*`", "", line)):
            if re.match("[a-z]+:", link):
                continue
            path, _, fragment = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists():
                yield number, f"{link} leads to no file"
            elif fragment and target.suffix == ".md" and fragment not in anchors(target):
                yield number, f"{link} leads to no heading"


def public_words() -> list[set[str]]:
    """The words in the code of each header that a layer installs."""
    headers = []
    for script in ROOT.glob("*/CMakeLists.txt"):
        for call in re.findall(r"runnel_layer\([^)]*", script.read_text(encoding="utf-8")):
            for name in re.findall(r"[\w/]+\.h\b", call):
                text = (script.parent / name).read_text(encoding="utf-8")
                headers.append(set(re.findall(r"\w+", re.sub("//.*|#include.*", "", text))))
    return headers


def unknown_names(page: Path) -> Iterator[tuple[int, str]]:
    """Looks at the code in each table's last column. All parts of A::b must be in one header."""
    headers = public_words()
    for number, line in prose(page):
        if not line.startswith("|"):
            continue
        for code in re.findall("`([^`]*)`", re.split(r"(?<!\\)\|", line)[-2]):
            # A single letter stands for the user's own value.
            for name in re.findall(r"[A-Za-z_][\w:]+", code):
                if not any(words.issuperset(name.split("::")) for words in headers):
                    yield number, f"{name} is in no public header"


def main() -> int:
    checks = [(page, broken_links(page)) for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]]
    names = ROOT / "docs/from-tensorflow.md"
    checks.append((names, unknown_names(names)))
    faults = [f"{page}:{number}: {fault}" for page, found in checks for number, fault in found]
    print("\n".join(faults))
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
