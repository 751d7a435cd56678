"""What every section of a `Config` is made from."""

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict


def power_of_two(low: int, high: int) -> AfterValidator:
    def check(value: int) -> int:
        if not low <= value <= high or value & (value - 1):
            raise ValueError(f"should be a power of two from {low} to {high}")
        return value

    return AfterValidator(check)


def multiple_of(step: int, high: int) -> AfterValidator:
    def check(value: int) -> int:
        if not step <= value <= high or value % step:
            raise ValueError(f"should be a multiple of {step} from {step} to {high}")
        return value

    return AfterValidator(check)


def _as_listed(value: object) -> object:
    return value.strip().strip("'\"").lower() if isinstance(value, str) else value


ANY_CASE = BeforeValidator(_as_listed)
"""For a key that takes one of some names. They may be in any letter case, and in the quotes of a
line that was copied from a file to `--set`."""


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
