"""Sets of events, as the bits of an integer."""


def without(events: int, others: int) -> int:
    """`events & ~others`, which Python does several times slower, as it makes a negative number on the way."""
    return events ^ (events & others)


def lowest(events: int) -> int:
    """The number of the lowest bit that is set; 0 if none is."""
    return (events ^ events - 1).bit_length() - 1


def trimmed(events: int) -> tuple[int, int]:
    """As bits and their shift, so that a set far down a long function stays small."""
    shift = lowest(events)
    return events >> shift, shift
