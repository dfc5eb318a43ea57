"""What can go wrong, apart from a plain TimeoutError, and the words for it."""

from collections.abc import Iterable, Mapping


class UpdaterError(Exception):
    pass


class RequestError(UpdaterError, ValueError):
    """The daemon refused a request. `code` is stable; the message is for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])


class Unreachable(UpdaterError, TimeoutError):
    """No daemon answered in time."""


class BufferFull(UpdaterError, TimeoutError):
    """The buffer stayed full, so these events were not taken."""


class Rejected(UpdaterError):
    """Some events were not counted; all others were. `reasons` has a count for each reason, `examples` a message."""

    def __init__(self, reasons: dict[str, int], examples: dict[str, str]) -> None:
        super().__init__(reasons, examples)
        self.reasons = reasons
        self.examples = examples
        self.count = sum(reasons.values())

    def __str__(self) -> str:
        causes = "; ".join(f"{count:,} {reason}: {self.examples[reason]}" for reason, count in self.reasons.items())
        return f"{self.count:,} event{'s' * (self.count != 1)} {self._fate()} ({causes})"

    def _fate(self) -> str:
        return "lost" if "dropped" in self.reasons else "rejected"


class InDoubt(Rejected):
    """The daemon no longer knows this client, so it cannot tell whether the events then under way were counted."""

    def _fate(self) -> str:
        return "rejected or in doubt" if len(self.reasons) > 1 else "in doubt"


def printable(text: str) -> str:
    """With control characters spelt out, so that a label cannot drive a terminal or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def shown(value: object) -> str:
    """Someone else's value, made short and safe to print."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a map"
    text = repr(value[:61] if isinstance(value, str | bytes) else value)
    return text if len(text) <= 60 else text[:57] + "..."


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """
    >>> unknown("stream", "chekout", ["checkout", "status"])
    "unknown stream 'chekout'; did you mean 'checkout'?"
    """
    import difflib

    names = list(known)
    nearest = difflib.get_close_matches(str(name)[:100], names[:1000], n=1, cutoff=0.5)
    if nearest:
        return f"unknown {what} {shown(name)}; did you mean {nearest[0]!r}?"
    choices = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return f"unknown {what} {shown(name)}; " + (f"choose from {choices}" if names else "there is none")


def named[T](what: str, name: str, known: Mapping[str, T], code: str = "not_found") -> T:
    """What has this name. Raises RequestError if nothing has."""
    if name not in known:
        raise RequestError(code, unknown(what, name, known))
    return known[name]
