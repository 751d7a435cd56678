"""What generating gives: the text, and how long the modelled system would take over it."""

import json
from dataclasses import dataclass
from typing import Literal

from tilewright.compiler.language.decoder import CACHE
from tilewright.report import Report

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Generation:
    text: str
    """What follows the prompt."""
    token_ids: list[int]
    """The new ones."""
    stopped_by: Literal["tokens", "end", "context"]
    """The count that was asked for, the model's end token, or a full cache."""
    prefill: Report
    """Of the whole prompt, which also gives the first new token."""
    decode: Report
    """Of the last step. If the prompt's own token was the only one, it is of the step to come."""

    @property
    def seconds_to_first_token(self) -> float:
        return self.prefill.end_to_end_seconds

    @property
    def tokens_per_second(self) -> float:
        return 1 / self.decode.end_to_end_seconds

    @property
    def joules_per_token_estimate(self) -> float:
        return self.decode.energy_joules_estimate

    @property
    def decode_shares(self) -> dict[str, float]:
        """Of a step's time: the products with weights, reading and writing the cache, the other
        work on the accelerator, and the host's with its launch."""
        report, seconds = self.decode, dict.fromkeys(("weights", "cache", "vector"), 0.0)
        for layer in report.layers:
            kind = "cache" if CACHE in layer.name else "weights" if layer.macs else "vector"
            seconds[kind] += report.seconds * layer.cycles / max(report.total_cycles, 1)
        seconds["host"] = report.host_seconds_estimate + report.launch_seconds_estimate
        return {kind: own / report.end_to_end_seconds for kind, own in seconds.items()}

    def to_json(self) -> str:
        names = (
            *("text", "token_ids", "stopped_by", "seconds_to_first_token", "tokens_per_second"),
            *("joules_per_token_estimate", "decode_shares"),
        )
        keys = {"format_version": FORMAT_VERSION} | {name: getattr(self, name) for name in names}
        reports = {"prefill": self.prefill, "decode": self.decode}
        keys |= {name: report.model_dump(mode="json") for name, report in reports.items()}
        return json.dumps(keys, indent=1) + "\n"
