"""Draw the README's figure: `python docs/sunspots.py`. Needs matplotlib and statsmodels."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import sunspots

from jaxev import Free, Model, curve, terms

data = sunspots.load_pandas().data.query("1970 <= YEAR < 2000")
model = Model(terms.constant(), terms.sinusoids(frequency=Free(1 / 50, 1 / 2.5)))
costs = curve(model, data.YEAR, data.SUNACTIVITY, {"frequency": np.linspace(1 / 50, 1 / 2.5, 400)})
years = np.linspace(1969, 2000, 300)
mean, std, _ = costs.best.predict(years)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 2.8), width_ratios=(3, 2), layout="constrained")
left.fill_between(years, mean - 2 * std, mean + 2 * std, alpha=0.25, linewidth=0)
left.plot(years, mean)
left.plot(data.YEAR, data.SUNACTIVITY, "k.")
left.set(xlabel="year", ylabel="sunspot number", title="The fit, ± 2 standard errors")
right.plot(costs.grids["frequency"], costs.cost)
right.plot(costs.best.params["frequency"], costs.best.cost, "ko")
right.set(xlabel="frequency (1/year)", ylabel="cost", title="The cost that was searched")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=90)
