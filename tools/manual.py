"""A MkDocs hook that fills the command-line reference from the parser."""

import contextlib
import io

from slopewise.cli.parser import COMMANDS, parse


def help_text(command):
    with contextlib.redirect_stdout(io.StringIO()) as shown, contextlib.suppress(SystemExit):
        parse([command, "--help"])
    return f"## {command}\n\n```text\n{shown.getvalue()}```\n"


def on_page_markdown(markdown, **_):
    return markdown.replace("<!-- commands -->", "\n".join(map(help_text, COMMANDS)))
