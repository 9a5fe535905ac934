"""`tvmbench suite`"""


def suite() -> None:
    """Not built yet."""
    raise NotImplementedError
