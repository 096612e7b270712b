"""Runs the examples of the pages with figures, and saves each figure as the image that follows it."""

import contextlib
import re
import tempfile
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
PAGES = ("gallery", "guides/exposure", "guides/event-study", "guides/black-boxes", "guides/random-effects")

if __name__ == "__main__":
    for page in (DOCS / f"{name}.md" for name in PAGES):
        scope = {}
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for code, image in re.findall(r"```python\n(.*?)```\n+(?:!\[.*?\]\((.*?)\))?", page.read_text(), re.DOTALL):
                exec(code, scope)
                if image:
                    scope["figure"].savefig(page.parent / image, dpi=110)
