"""What every section of a `Config` is made from."""

from pydantic import AfterValidator, BaseModel, ConfigDict


def power_of_two(low: int, high: int) -> AfterValidator:
    def check(value: int) -> int:
        if not low <= value <= high or value & (value - 1):
            raise ValueError(f"should be a power of two from {low} to {high}")
        return value

    return AfterValidator(check)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
