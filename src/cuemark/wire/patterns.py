"""Regular expressions for dates, times and ids, and `lazy`, which compiles one when it is first used."""

from __future__ import annotations

import re
from typing import Any, AnyStr, cast


class _Lazy:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # `copy` and `pickle` ask before there is a pattern
            raise AttributeError(name)
        vars(self)[name] = found = getattr(re.compile(self.pattern, self._flags), name)
        return found


def lazy(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """For a pattern that most runs never use. Call its methods: the functions of `re` do not take it."""
    return cast("re.Pattern[AnyStr]", _Lazy(pattern, flags))


MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
    r"|Oct(?:ober)?|(?:Nov|Dec)(?:ember)?)\.?"
)
WEEKDAY = r"(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tues?|Wed|Thu(?:rs?)?|Fri|Sat|Sun)\b"
_ZONE = r"(?:Z\b|[+-]\d\d:?\d\d\b| [+-]\d\d[0134][05]\b| (?:UTC|GMT|[A-Z]{1,2}[SD]T|[CEW]ET)\b)"
_TIME = rf"\d?\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:[ \u202f]?[AaPp][Mm]\b)?{_ZONE}?"
_DAY = r"\d?\d(?:st|nd|rd|th)?"
_DATE = (
    rf"(?:{WEEKDAY},? )?(?:\d{{4}}[-/]\d\d[-/]\d\d|\d?\d[-/.]\d?\d[-/.]\d{{4}}"
    rf"|{MONTH} +{_DAY},? (?:{_TIME} )?\d{{4}}|{_DAY} (?:of )?{MONTH},? \d{{4}})"
)

# The `volatile` rules "uuid" and "datetime". Stored keys depend on exactly what these two match.
UUID = lazy(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
DATETIME = lazy(
    rf"(?=[\dADFJMNOSTW])(?<!\d)(?<!\d:)(?:{_DATE}(?:(?:T|,? |,? at ){_TIME})?(?:(?:, | \(| ){WEEKDAY})?"
    r"|\d{8}T\d{6}Z?"
    # A bare "3:16" is more often a verse, a score or a ratio.
    rf"|(?=\d?\d:\d\d(?::|[ \u202f]?[AaPp][Mm]\b| UTC| GMT)|(?:[01]\d|2[0-3]):[0-5]\d){_TIME})(?!\d)"
)

# These name what has changed in a prompt. No key depends on them, so they take more, such as a Unix time.
TIME = lazy(r"(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?|\b1\d{9}(?:\d{3}|\.\d+)?\b")
DATE = lazy(
    r"\d{4}[-/]\d\d[-/]\d\d|\d\d?/\d\d?/\d{4}|\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b"
    r"|(?:\d\d? )?\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]* (?:\d\d?,? )?\d{4}"
)
ID = lazy(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|[0-9a-f]{16,}", re.I)
# A time that was surely read from a clock, and one that may be a fact, such as an opening hour.
CLOCK_READING = lazy(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d|\d\d?:\d\d:\d\d|\b1\d{9}(?:\d{3})?\b")
HOUR_AND_MINUTE = lazy(r"\b\d\d?:\d\d\b")
