"""The paper's three figures."""

from typing import Any

import numpy as np

from jaxev import Study, curve, simulate
from jaxev._runtime.extras import optional
from jaxev.paper import bumps
from jaxev.paper.mean import widening_gaussian


def _panels(count: int) -> tuple[Any, Any]:
    figure = optional("matplotlib.figure", "plot").Figure(figsize=(4.4 * count, 3.8), layout="constrained")
    return figure, figure.subplots(1, count)


def figure_1() -> Any:
    figure, (first, second, third) = _panels(3)
    found = widening_gaussian(np.geomspace(0.1, 1000, 200))
    first.plot(found.scales, found.log_evidence, label="log Z")
    first.axhline(found.log_area, color="C1", linestyle="--", label="log S")
    first.set_title("(a) Z falls to zero, not to S")
    second.plot(found.scales, found.fitting, label="fitting term")
    second.plot(found.scales, found.penalty, label="penalty term")
    second.set_title("(b) The two parts of −log Z")
    third.plot(found.scales, found.log_bayes_factor, label="log Z(σ = 1) − log Z(σ = 4)")
    third.axhline(found.log_area_ratio, color="C1", linestyle="--", label=f"limit {found.log_area_ratio:.4f}")
    third.set_title("(c) The Bayes factor converges")
    for axes in (first, second, third):
        axes.set(xscale="log", xlabel="standard deviation of the prior")
        axes.legend()
    return figure


def figure_2(reading: str, seed: int) -> Any:
    """The study's first data set."""
    figure, (first, second) = _panels(2)
    model, centers = bumps.model(reading), np.linspace(-10, 10, 101)
    y = simulate(model, bumps.X, bumps.TRUTH, trials=1, seed=seed)[0]
    surface = curve(model, bumps.X, y, {"center[0]": centers, "center[1]": centers}, criterion="integrated")
    fine = np.linspace(-10, 10, 1001)
    fitted = surface.best.predict(fine)
    first.plot(bumps.X, y, ".", color="0.5", label="data")
    first.plot(fine, fitted.mean, label="fit")
    first.fill_between(fine, fitted.mean - 2 * fitted.std, fitted.mean + 2 * fitted.std, alpha=0.3, label="± 2 sd")
    first.set(xlabel="x", ylabel="y", title="(a) One data set and its fit")
    first.legend()
    image = second.pcolormesh(centers, centers, -surface.cost.T)
    second.plot(*surface.best.params["center"], "r+", markersize=10)
    second.set(xlabel="α₁", ylabel="α₂", title="(b) log S (white: the poles)")
    figure.colorbar(image, ax=second)
    return figure


def figure_3(result: Study) -> Any:
    assert result.estimates is not None
    figure, panels = _panels(2)
    for axes, name, values, truth in zip(
        panels, "₁₂", result.estimates["center"].T, bumps.TRUTH["center"], strict=True
    ):
        axes.hist(values[np.isfinite(values)], bins=60)
        axes.axvline(truth, color="C1", linestyle="--", label="truth")
        axes.set(xlabel=f"estimate of α{name}", ylabel="trials")
        axes.legend()
    return figure
