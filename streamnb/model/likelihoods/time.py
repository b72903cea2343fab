"""A time, by its place in the day or the week: a category with 24, 7 or 168 values."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator

from streamnb.errors import InputError, quote, unknown
from streamnb.fields.values import moment
from streamnb.model.terms.frequencies import FrequenciesSpec, OneKey

_DAYS = (b"mon", b"tue", b"wed", b"thu", b"fri", b"sat", b"sun")
_TIME_OF_DAY = re.compile(
    r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?(?P<zone>Z|[+-]\d\d:\d\d)?", re.ASCII
)


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError(unknown(name, "a time zone", available_timezones())) from None


class Spec(FrequenciesSpec):
    """The options of a time."""

    counted_by = frozenset({"part", "zone"})

    part: Literal["hour", "weekday", "hour_of_week"] = "hour"
    zone: Annotated[str, AfterValidator(_zone)] = "UTC"
    """Whose hours and days, such as `"Europe/Oslo"`."""

    def key(self, value: Any) -> bytes:
        """In `p`, any time stands for its hour or day."""
        if isinstance(value, str) and (clock := _TIME_OF_DAY.fullmatch(value)):
            if self.part != "hour":
                raise InputError(f"{quote(value)} is a time of day, which has no weekday")
            if not clock["zone"]:
                return b"%b:00" % value[:2].encode()
            value = f"2026-01-01T{value}"  # Any date serves, as long as it is always the same.
        if (at := moment(value)) is None:
            return b""
        try:
            local = datetime.fromtimestamp(at, ZoneInfo(self.zone))
        except (ValueError, OverflowError):
            raise InputError(f"{quote(value)} is outside the years 1 to 9999") from None
        day, hour = _DAYS[local.weekday()], b"%02d:00" % local.hour
        return {"hour": hour, "weekday": day, "hour_of_week": day + b" " + hour}[self.part]

    def declared(self) -> int:
        return {"hour": 24, "weekday": 7, "hour_of_week": 7 * 24}[self.part]


class Likelihood(OneKey[Spec]):
    """Counts how often each class came at each hour or on each day."""
