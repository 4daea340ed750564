"""How results are shown: as a table, in plain text or in HTML."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

_MOST_ROWS = 40


class Table(NamedTuple):
    """A title, a row for each name, and notes. Of many rows, the middle ones are left out."""

    title: str
    names: Sequence[str] = ()
    columns: Mapping[str, Any] = {}
    notes: Sequence[str] = ()

    def cells(self) -> list[list[str]]:
        def row(i: int) -> list[str]:
            return [self.names[i], *(v[i] if isinstance(v[i], str) else f"{v[i]:.7g}" for v in self.columns.values())]

        count, half = len(self.names), _MOST_ROWS // 2
        if count <= _MOST_ROWS:
            return [["", *self.columns], *map(row, range(count))] if count else []
        gap = ["..."] + [""] * len(self.columns)
        return [["", *self.columns], *map(row, range(half)), gap, *map(row, range(count - half, count))]

    def text(self) -> str:
        cells = self.cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ("  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]) for name, *rest in cells)
        return "\n".join(filter(None, [self.title, *map(str.rstrip, lines), *self.notes]))

    def html(self) -> str:
        rows = [
            _tag("tr", "".join(_tag("td" if i and j else "th", escape(cell)) for j, cell in enumerate(row)))
            for i, row in enumerate(self.cells())
        ]
        table = _tag("table", _tag("thead", rows[0]) + _tag("tbody", "".join(rows[1:]))) if rows else ""
        title, *notes = (_tag("p", escape(line)) for line in (self.title, *self.notes))
        return _tag("div", "".join([title, table, *notes]))


def _tag(name: str, content: str) -> str:
    return f"<{name}>{content}</{name}>"


class Tabulated:
    """A result that prints as its `_table`, in a terminal and in a notebook."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()
