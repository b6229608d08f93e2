"""Split a PHYLIP row into its taxon name and the remaining text."""

_STRICT_NAME_WIDTH = 10


def split_relaxed_name(line: str) -> tuple[str, str]:
    name, *remainder = line.split(maxsplit=1)
    return name, "".join(remainder)


def split_strict_name(line: str) -> tuple[str, str]:
    return line[:_STRICT_NAME_WIDTH].strip(), line[_STRICT_NAME_WIDTH:]
