def check_items(data: bytes, most: int = 0) -> None:
    """Raises BadInput for more items than `most`, or than a batch may have."""
