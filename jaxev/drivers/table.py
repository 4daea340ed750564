"""Plain-text tables."""

from collections.abc import Mapping, Sequence
from typing import Any


def table(names: Sequence[str], columns: Mapping[str, Any], *, most: int | None = None) -> str:
    """One row for each name. Beyond `most` rows, the middle ones are left out."""
    rows = [["", *columns]]
    for i, name in enumerate(names):
        if most is None or len(names) <= most or not most // 2 <= i < len(names) - most // 2:
            rows.append([name, *(v[i] if isinstance(v[i], str) else f"{v[i]:.7g}" for v in columns.values())])
        elif i == most // 2:
            rows.append(["..."] + [""] * len(columns))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join([row[0].ljust(widths[0]), *(c.rjust(w) for c, w in zip(row[1:], widths[1:], strict=True))])
        for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)
