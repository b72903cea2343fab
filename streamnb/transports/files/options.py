"""What a user may say about how a file is to be read."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, fields

from streamnb.errors import ConfigError, quote

Progress = Callable[[str, int, int], None]
"""Told what is being done to which file, the bytes read so far, and the file's size."""
_CHOICES = {
    "quotes": ("standard", "single", "none"),
    "decimal": (".", ","),
    "dates": ("day-first", "month-first"),
}


@dataclass(frozen=True)
class ReadOptions:
    """The reading flags, as they are typed. None leaves a matter to the reader."""

    encoding: str = "utf-8"
    columns: str | None = None
    separator: str | None = None
    quotes: str | None = None
    decimal: str | None = None
    skip_rows: int = 0
    topic: str | None = None
    """The input topic whose shape the file has."""
    dates: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise ConfigError(
                f"--encoding: {quote(self.encoding)} is not an encoding such as cp1252 or utf-16"
            ) from None
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ConfigError(f"--separator is one character or `tab`, not {quote(self.separator)}")
        for flag, choices in _CHOICES.items():
            if (given := getattr(self, flag)) not in (None, *choices):
                raise ConfigError(f"--{flag} is `{'` or `'.join(choices)}`, not {quote(given)}")
        if self.names is not None and not any(self.names):
            raise ConfigError("--columns needs names with commas between them, such as label,text")
        if self.skip_rows < 0:
            raise ConfigError("--skip-rows cannot be negative")

    @property
    def delimiter(self) -> str | None:
        return "\t" if self.separator in ("tab", r"\t") else self.separator

    @property
    def names(self) -> list[str] | None:
        return None if self.columns is None else [n.strip() for n in self.columns.split(",")]

    def flags(self) -> str:
        """The flags that give these options.

        >>> ReadOptions(separator=";", skip_rows=2).flags()
        "--separator ';' --skip-rows 2"
        """
        return " ".join(
            f"--{field.name.replace('_', '-')} {shlex.quote(str(value))}"
            for field in fields(self)
            if (value := getattr(self, field.name)) != field.default
        )
