"""Dates as people write them, respelled as ISO 8601."""

import re
from datetime import datetime, timedelta

ORDERS = ("day-first", "month-first")
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:size]: at for at, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, 9)}
_SPELLING = re.compile(
    r"""((mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?P<first>\d{1,4}|[a-z]{3,9})(st|nd|rd|th)?[-/.\ ]+(?P<second>\d{1,2}|[a-z]{3,9})(st|nd|rd|th)?[-/.,\ ]+
    (?P<third>\d{1,4})
    ([t:,\ ]+(?P<hour>\d{1,2}):(?P<minute>\d\d)(?P<seconds>:\d\d([.,]\d+)?)?\s?(?P<half>[ap]m)?
     \ ?(z|utc|gmt)?(?P<zone>[+-]\d\d(:?\d\d)?)?)?""",
    re.VERBOSE,
)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


def read_with(order: str, cell: str) -> str | None:
    """The time, if the cell is one where dates are "day-first" or "month-first".

    A month's name, or a year in front, leaves only one reading. A year must have four digits.

    >>> read_with("month-first", "3/1/2026 2:05 PM"), read_with("month-first", "17/May/2015:10:05:03 +0000")
    ('2026-03-01T14:05:00', '2015-05-17T10:05:03+00:00')
    """
    match = _SPELLING.fullmatch(cell.strip().lower())
    if not match:
        return None
    first, second, third = match["first"], match["second"], match["third"]
    if first.isdigit() and len(first) == 4:
        year = first
        month = second
        day = third
    elif first.isalpha() or (order == "month-first" and second.isdigit()):
        month = first
        day = second
        year = third
    else:
        day = first
        month = second
        year = third
    hour = int(match["hour"] or 0)
    if match["half"] and hour <= 12:
        hour = hour % 12 + 12 * (match["half"] == "pm")
    clock = f"{hour:02}:{match['minute'] or '00'}{match['seconds'] or ''}{match['zone'] or ''}"
    try:
        text = f"{year}-{_MONTH_NUMBERS.get(month) or int(month):02}-{int(day):02}T{clock}"
        return datetime.fromisoformat(text).isoformat() if len(year) == 4 else None
    except ValueError:
        return None


def from_spreadsheet(days: float) -> str | None:
    """
    >>> from_spreadsheet(46025.5)
    '2026-01-03T12:00:00'
    """
    try:
        return (_SPREADSHEET_EPOCH + timedelta(seconds=round(days * 86400))).isoformat()
    except OverflowError, ValueError:
        return None
