"""What a user can say about how a file is written."""

from dataclasses import dataclass

from slopewise.errors import SlopewiseError, require_choice


@dataclass(frozen=True)
class FileOptions:
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    sheet: str | int | None = None
    na: tuple[str, ...] | None = None  # the codes for a missing value, in place of the usual ones

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise SlopewiseError(f"The separator {self.separator!r} must be one character, such as ',', ';' or a tab.")
        if self.decimal is not None:
            require_choice("decimal mark", self.decimal, (".", ","))
        try:
            "text".encode(self.encoding or "utf-8")
        except LookupError:
            raise SlopewiseError(f"There is no --encoding {self.encoding!r}. Try utf-8, cp1252 or utf-16.") from None
