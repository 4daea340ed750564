"""From a description back to a bound model, through the public constructors and the code that binds any model.

Without the user's code, stand-ins of the same sizes take its place. They settle names and shapes, and never run.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxev._model.arrays import Encoder
from jaxev._model.binding import Binding, Purpose, settle
from jaxev._model.criterion import Criterion
from jaxev._model.free import Free
from jaxev._model.prior import Prior
from jaxev._model.reader import Inputs, Reader
from jaxev._model.term import Model
from jaxev._runtime.precision import concretely
from jaxev._storage.description import CUSTOM, PARTS, Node, entries, nodes
from jaxev._storage.document import Absent


def rebind(description: Node, one: Inputs, rows: int, dtype: Any, weighted: bool, *, with_code: bool) -> Binding:
    """`one` holds the shapes of what the model reads of one data set's x."""
    builder = _Builder(description["free"], rows, with_code)
    *met, (noise, read_noise) = map(builder.met, nodes(description))
    terms = tuple(term for term, _ in met)
    criterion = Criterion.named(description["criterion"], description["integrating"])
    purpose = Purpose(criterion, concentrate=description["concentrated"], order=1, dtype=dtype, weighted=weighted)
    with concretely():
        inputs = one if with_code else one._replace(noise=None)
        model, _ = settle(terms, noise, inputs, rows, purpose, description["starts"])
    found = entries(model), model.concentrated, [block.width for block in model.blocks]
    if found != (description["entries"], description["concentrated"], [node["width"] for node in description["terms"]]):
        raise ValueError("the model has other columns or parameters than the result")
    reader = Reader.of(met, read_noise, description["columns"], description["units"])
    return Binding(model, reader, Inputs((), None), rows, {})


class _Builder:
    def __init__(self, frees: list[Node], rows: int, with_code: bool):
        self.rows, self.with_code = rows, with_code
        self.frees = [Free(**(free | {"prior": self._function(free["prior"], ())})) for free in frees]

    def _function(self, value: Any, shape: tuple[int, ...]) -> Any:
        """The value; but without code, for a function, one that returns ones of this shape."""
        if self.with_code or not (callable(value) or isinstance(value, Absent)):
            return value
        return lambda *args, **kwargs: jnp.ones(shape)

    def met(self, node: Node) -> tuple[Any, Encoder]:
        """A term or a noise model as it was once it had met the fitted x, and how it reads any x."""
        part = self.part(node)
        if "reader" not in node:
            return part.recall(**node["learned"]) if node["learned"] else part.meet(None)
        own = {name: node[name] for name in ("group", "univariate") if name in node}
        return part.replace(**own), node["reader"]

    def part(self, node: Node) -> Any:
        params = node["fixed"] | {keyword: self.frees[number] for keyword, number in node["free"].items()}
        if node["kind"] == CUSTOM:
            return (node["part"] if self.with_code else _stand_in(node)).replace(params=params)
        shape = (self.rows, node["width"]) if node["kind"] == "Term" else ()
        options = {name: self._function(value, shape) for name, value in node["options"].items()}
        if "prior" in node:
            options["prior"] = self.part(node["prior"])
        if node["kind"] == "Term":
            # A subclass may have a parameter with the name of one of Term's options.
            options["pointwise"] &= self.with_code
            return PARTS["Term"](**options).replace(params=params, keywords=tuple(params))
        if node["kind"] == "splines":
            options["order"] = 0  # It only shapes the default prior.
        return PARTS[node["kind"]](**options, **params)


class _StandIn:
    """Has the traits of a prior or a noise model whose class is missing."""

    flat = 0
    requirement = no_mode_advice = ""
    shapes: dict[str, tuple[int, ...]]
    meet: Callable = Prior.meet

    def shape(self, keyword: str) -> tuple[int, ...] | None:
        return self.shapes.get(keyword)

    def traced(self, *args: Any) -> Any:
        return self


@cache
def _stand_in_class(base: str) -> type:
    cls = type(PARTS[base])(f"_{base}StandIn", (_StandIn, PARTS[base]), {"__module__": __name__})
    cls.__abstractmethods__ = frozenset()
    return cls


def _stand_in(node: Node) -> Any:
    part: Any = object.__new__(_stand_in_class(node["base"]))
    return part.replace(**node["traits"])


def shapes_of(inputs: Any, batch_axes: int, dtype: np.dtype) -> Inputs:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[batch_axes:], dtype), inputs)


def model_of(description: Node, with_code: bool) -> Model | None:
    """The model as a user would write it; None if its code is missing."""
    if not with_code:
        return None
    *terms, noise = map(_Builder(description["free"], 0, with_code).part, nodes(description))
    return Model(*terms, noise=noise)
