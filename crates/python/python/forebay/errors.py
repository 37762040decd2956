"""Forebay's exceptions. Each is also the built-in exception that is nearest in meaning."""


class Error(Exception):
    """The base of all of them."""


class OutOfMemoryError(Error, MemoryError):
    """The budget has no room, and nothing more can be spilled."""


class TooLargeError(Error, MemoryError):
    """One row, or the least that a sort needs, could never fit in the budget."""


class DiskFullError(Error, OSError):
    """The disk or its quota is full, or there is no disk to spill to."""


class IoError(Error, OSError):
    """A system call failed."""


class CorruptError(Error):
    """An export or a spill file does not have the bytes that were written."""


class InvalidInputError(Error, ValueError):
    """An argument makes no sense."""


class TypeMismatchError(Error, TypeError):
    """Rows have another schema than their table, or a value another type than its column."""


class NotFoundError(Error, LookupError):
    """There is no such column or table."""


class FreedError(Error, ValueError):
    """The table has been freed, or the store or the batches have been closed."""


class TicketError(Error, LookupError):
    """The ticket is another store's, or its table has changed since."""


class SourceError(Error):
    """Another library failed while it produced the input."""


class ForkError(Error, RuntimeError):
    """The object belongs to the process that this one was forked from."""
