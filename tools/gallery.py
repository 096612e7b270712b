"""Runs the examples of docs/gallery.md, and saves each figure as the image that follows it."""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"

if __name__ == "__main__":
    scope = {}
    for code, image in re.findall(
        r"```python\n(.*?)```\n+(?:!\[.*?\]\((.*?)\))?", (DOCS / "gallery.md").read_text(), re.DOTALL
    ):
        exec(code, scope)
        if image:
            scope["figure"].savefig(DOCS / image, dpi=110)
