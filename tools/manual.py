"""A MkDocs hook that fills the command-line reference from the parser, and shows the bars in tables' code."""

import contextlib
import io
import re

from slopewise.cli.parser import COMMANDS, parse


def help_text(command):
    with contextlib.redirect_stdout(io.StringIO()) as shown, contextlib.suppress(SystemExit):
        parse([command, "--help"])
    return f"## {command}\n\n```text\n{shown.getvalue()}```\n"


def on_page_markdown(markdown, **_):
    # In a table GitHub needs a backslash before a bar, even in code, where Python-Markdown would print it.
    markdown = re.sub(r"`[^`\n]*`", lambda code: code[0].replace(r"\|", "|"), markdown)
    return markdown.replace("<!-- commands -->", "\n".join(map(help_text, COMMANDS)))
