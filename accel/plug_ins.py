"""The units that users have registered. Configurations take theirs from here."""

from typing import Any

KEY_PREFIX = "units."
"""A unit that can be left out has a configuration key: this, then its name."""

REGISTERED: dict[str, Any] = {}
"""Each `Unit` by name. `tilewright.accel.registration` checks them on their way in."""

HOW_TO_REGISTER = "First import the file that registers it, or give that file to --plugin."
