"""Numbers, durations and dates, as a report writes them."""

import math
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime

from nullarm.report.verdict import EndpointResult, Interval


def number(value: float | None, digits: int = 4, signed: bool = False) -> str:
    if value is None:
        return ""
    sign = "+" if signed and value > 0 else ""
    if 10**digits <= abs(value) < 1e9:
        return f"{sign}{value:.0f}"
    return f"{sign}{value + 0.0:.{digits}g}"


def apart(first: float, second: float, digits: int = 4) -> tuple[str, str]:
    """Both numbers, with enough digits that they look equal only when they are."""
    while digits < 17 and first != second and number(first, digits) == number(second, digits):
        digits += 1
    return number(first, digits), number(second, digits)


def aligned(values: Iterable[float], digits: int = 4) -> Callable[[float], str]:
    """A format with the same decimals for all these values, and enough of them to show their spread."""
    finite = [value for value in values if math.isfinite(value)]
    size = max(map(abs, finite), default=0.0)
    typical = sorted(map(abs, finite))[len(finite) // 2] if finite else 0.0
    if not 1e-4 <= typical <= size < 1e9 or all(value.is_integer() for value in finite):
        return number
    spread = max(finite) - min(finite) or typical
    wanted = digits - min(math.floor(math.log10(typical)) + 1, math.floor(math.log10(spread)) + 2)
    decimals = min(max(wanted, 0), 10)
    least = 10.0**-decimals / 2  # A smaller value, such as a p beside larger ones, would read as zero.
    return lambda value: number(value, 2) if 1e-12 < abs(value) < least else f"{value + 0.0:.{decimals}f}"


def p_value(p: float | None, alpha: float | None = None) -> str:
    if p is None or alpha is None:
        return number(p, 3)
    return apart(p, alpha, 3)[0]


def interval(ci: Interval | None) -> str:
    if ci is None or ci == (None, None):
        return ""
    low, high = apart(-math.inf if ci[0] is None else ci[0], math.inf if ci[1] is None else ci[1])
    return f"[{low}, {high}]"


def interval_name(result: EndpointResult) -> str:
    """Such as "90% t interval"."""
    level = None if result.level is None else f"{apart(100 * result.level, 100, 3)[0]}%"
    return " ".join(word for word in (level, result.interval, "interval") if word)


def mean(values: Collection[float]) -> float:
    count = len(values)
    if count and min(values) == max(values) and not any(map(math.isnan, values)):
        return min(values)
    return sum(value / count for value in values) if count else math.nan


def deviation(values: Collection[float]) -> float | None:
    """The sample standard deviation, or None where there is none."""
    centre = mean(values)
    if len(values) < 2 or not math.isfinite(centre):
        return None
    return math.hypot(*(value - centre for value in values)) / math.sqrt(len(values) - 1)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return number(seconds)
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    if seconds < 3599.5:
        return "{} min {} s".format(*divmod(round(seconds), 60))
    return "{} h {} min".format(*divmod(round(seconds / 60), 60))


def date(stamp: str) -> str:
    """A timestamp to the minute in UTC, or as it was given when it names no time zone."""
    try:
        moment = datetime.fromisoformat(stamp)
        return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if moment.tzinfo else stamp
    except (ValueError, OverflowError):
        return stamp
