"""The one exception that users are meant to see, and the one warning."""

import math
import re
import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from numbers import Integral
from typing import SupportsInt
from urllib.parse import unquote

FLAGS = {"columns": "column"}  # where a flag is not named as its argument is

_in_command = False


class StarcastError(ValueError):
    """A fault in the input or the settings. The message names the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(message))


class EmptySource(StarcastError):
    """A file or table has no rows."""


class UnknownName(StarcastError):
    """A name that is not among those that could be chosen."""

    kind: str
    name: str


class StarcastWarning(UserWarning):
    """Part of the input could not be used."""


def warn(message: str) -> None:
    """A StarcastWarning, at the line of the user's code that called Starcast."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("starcast."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, StarcastWarning, stacklevel=level)


def unknown_name(kind: str, name: str, known: Iterable[str]) -> StarcastError:
    """The error for a misspelt name, with the nearest right one."""
    choices = sorted(known)
    nearest = get_close_matches(name, choices, n=1)
    remedy = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
    error = UnknownName(f"There is no {kind} {name!r}. {remedy}")
    error.kind, error.name = kind, name
    return error


def without_passwords(text: str) -> str:
    """A password may hold any mark, so all that could belong to it goes.

    That is all up to a URL's last @; or all after `password=`, but for a closing ": reason."
    """
    in_urls = re.sub(r"(\w:/+[^:/\s]*:).*@", r"\1***@", text)
    return re.sub(r"(?is)(password\s*=)(?:.*(?=: [^:]*\.$)|.*)", r"\1***", in_urls)


def without_secrets_of(url: str, message: str) -> str:
    """Another library's message, less any part of the URL that may belong to a password."""
    secrets = re.findall(r"(?is)://[^:/]*:(.*)@|password=(.*)", url)
    words = set(re.findall(r"[^\W_]+", unquote(" ".join(map("".join, secrets)))))
    return re.sub(r"[^\W_]+", lambda word: "***" if word[0] in words else word[0], message)


def option(name: str, value: object = None) -> str:
    """An option as the user writes it: `missing=0` in Python, and in a command `--missing 0`."""
    if not _in_command:
        return f"{name}=..." if value is None else f"{name}={value!r}"
    flag = "--" + FLAGS.get(name, name).replace("_", "-")
    if isinstance(value, dict):
        return " ".join(f"{flag} {key}={each}" for key, each in value.items())
    if value is None or value is True:
        return flag
    words = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return f"{flag} {shlex.quote(words)}"


def input_option(source: str, name: str, value: object = None) -> str:
    """A reading option for one input: `--missing history=0`, or `Input(history, missing=0)`."""
    if not _in_command:
        return f"starcast.Input({source}, {option(name, value)})"
    if isinstance(value, dict):
        return option(name, {f"{source}.{key}": each for key, each in value.items()})
    return option(name, f"{source}={'VALUE' if value is None else value}")


@contextmanager
def options_as_flags() -> Iterator[None]:
    global _in_command
    _in_command = True
    try:
        yield
    finally:
        _in_command = False


def check_whole(name: str, value: object, least: float = -math.inf) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        bound = f", {least} or more" if math.isfinite(least) else ""
        raise StarcastError(f"{name} must be a whole number{bound}, not {value!r}.")


def quote(value: object) -> str:
    """A value from the user's data, short and with its control characters spelt out."""
    text = without_passwords(str(value)[:1000])
    return repr(text if len(text) <= 40 else f"{text[:40]}…")


def count(number: SupportsInt, noun: str) -> str:
    return f"{int(number):,} {noun}{'' if number == 1 else 's'}"
