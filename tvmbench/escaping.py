"""Keeps text from users' files from acting on a terminal."""


def printable(text: str) -> str:
    """One line, with control characters spelled out so that no terminal obeys them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))
