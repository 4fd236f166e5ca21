"""Field types that take values as people type them. YAML scalars arrive here as text."""

import re
import sys
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([,' \u00a0\u202f]\d{3})+")
_DOTTED_THOUSANDS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")


def _whole_number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip()
    if _GROUPED_DIGITS.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    if _DOTTED_THOUSANDS.fullmatch(text):
        raise ValueError(f"is ambiguous; write {text.replace('.', '')} if you mean thousands")
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise ValueError("must be a whole number, such as 500000 or 5e5") from None
    if not number.is_finite() or number.adjusted() > sys.float_info.max_10_exp - 1:
        raise ValueError("is too large")
    if number != number.to_integral_value():
        raise ValueError("must be a whole number")
    return int(number)


def _real_number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if _DECIMAL_COMMA.fullmatch(value.strip()):
        raise ValueError(f"must have no comma; a decimal is written {value.replace(',', '.')}")
    try:
        return float(value)
    except ValueError:
        raise ValueError("must be a number, such as 0.0003 or 3e-4") from None


def fold_case(value: Any) -> Any:
    """Return text in lower case with no space around it, and any other value as it is."""
    return value.strip().lower() if isinstance(value, str) else value


Whole = Annotated[int, BeforeValidator(_whole_number)]
Count = Annotated[Whole, Field(ge=1)]
Natural = Annotated[Whole, Field(ge=0)]
Limit = Annotated[Whole, Field(ge=-1)]
Int32 = Annotated[Whole, Field(ge=-1, lt=2**31)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_real_number)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
AnyCase = BeforeValidator(fold_case)


def doc(default: Any, meaning: str) -> Any:
    """Declare a key with its default and its line in the reference."""
    return Field(default, description=meaning)


class Section(BaseModel):
    """A frozen group of settings. It refuses unknown keys, and an empty key takes its default."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="constants"
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: Any) -> Any:
        if data is None:
            return {}
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}
