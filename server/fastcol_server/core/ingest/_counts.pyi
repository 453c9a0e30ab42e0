from array import array

FIELDS_IN_LAYOUT: int
SINGLE_VALUE: int
REPEATED_VALUES: int
PACKED_VARINTS: int

def count_json(data: bytes) -> tuple[int, int]:
    """All values, and those that are an array or an object within an array."""

def count_protobuf(data: bytes, layout: array[int], counts: array[int]) -> int:
    """Adds each type's messages to `counts`, and gives the number of other repeated values.

    `layout` has a row for each type, the outermost first, and in it what each field holds: a
    type's row, or one of the three constants.
    """
