"""Notes on standard error."""

import re
import sys

from starcast.errors import without_passwords

# Control characters, and those that reorder text.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Text that cannot steer a terminal."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def note(text: str) -> None:
    print(inert(without_passwords(text)), file=sys.stderr)
