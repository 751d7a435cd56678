"""The keys of the memory channel."""

from typing import Annotated

from pydantic import Field

from tilewright.accel.config_section import Section, power_of_two


class Dram(Section):
    """The one memory channel, shared by reads and writes."""

    bytes_per_cycle: Annotated[int, power_of_two(4, 64)] = Field(
        default=8, description="bus width: 4, 8, 16, 32 or 64"
    )
    latency: int = Field(
        default=32,
        ge=1,
        le=1000,
        description="cycles from a burst's address to its first beat: 1 to 1000",
    )
