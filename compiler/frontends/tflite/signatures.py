"""Choosing among a model's signatures, which are its named entry points."""

from collections.abc import Collection

from tilewright.accel.errors import TilewrightError, did_you_mean
from tilewright.compiler.frontends.common.refusals import first_few

DEFAULT_SIGNATURE = "serving_default"


def choose_signature(names: Collection[str], wanted: str | None) -> str | None:
    """None if the model has no signatures, so that its first subgraph runs."""
    if not names:
        if wanted is not None:
            raise TilewrightError("it has no signatures; leave out --signature")
        return None
    listed = first_few(list(names))
    if wanted is not None:
        if wanted not in names:
            raise TilewrightError(
                f"there is no signature '{wanted}'; the signatures are {listed}."
                + did_you_mean(wanted, names)
            )
        return wanted
    if DEFAULT_SIGNATURE in names:
        return DEFAULT_SIGNATURE
    if len(names) > 1:
        raise TilewrightError(
            f"it has the signatures {listed}, and none is '{DEFAULT_SIGNATURE}'; "
            "choose one with --signature NAME"
        )
    return next(iter(names))
