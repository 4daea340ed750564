"""Model selection, beside nested sampling, AIC and BIC: python benchmarks/selection.py [job ...]"""

import math
import warnings

import jax.numpy as jnp
import numpy as np
from harness import main, once, race, report
from jax.scipy.stats import norm
from peers import nested_sampling

import jaxev
from jaxev import Free, Model, noise, priors, terms

X = np.linspace(-10, 10, 200)
FWHM = math.sqrt(8 * math.log(2))
LOW, HIGH = np.array([-10, -10, 1, 1, 0.1]), np.array([10, 10, 6, 6, 3])


def peaks(centers, rng, trials):
    return sum(3 * np.exp(-((X - center) ** 2) / 2) for center in centers) + 0.7 * rng.normal(size=(trials, 200))


def two_peaks(p, library):
    """Centres, widths, σ, and then the areas."""
    rates = 2 * math.log(2) ** 0.5 / p[2:4, None]
    return p[5:] @ (library.exp(-(((X - p[:2, None]) * rates) ** 2)) * rates / math.pi**0.5)


def bayesicfitting_nested(y):
    import BayesicFitting as bf

    class Peaks(bf.NonLinearModel):
        def __init__(self, copy=None):
            super().__init__(6, copy=copy)

        def copy(self):
            return Peaks(copy=self)

        def baseResult(self, xdata, params):
            return two_peaks(np.insert(params, 4, 0), np)

        def baseName(self):
            return "two peaks"

    model = Peaks()
    for i in range(6):
        model.setPrior(i, bf.UniformPrior(limits=[LOW[i], HIGH[i]]) if i < 4 else bf.GaussPrior(scale=10))
    sampler = bf.NestedSampler(X, model, y, verbose=0, engines=["chord"])
    sampler.distribution.hyperpar[0].isFixed = False
    sampler.distribution.hyperpar[0].prior = bf.UniformPrior(limits=[0.1, 3])
    sampler.sample()
    return sampler.logZ


def evidence():
    y = peaks([-4, 3], np.random.default_rng(0), 500)
    term = terms.gaussian_peaks(count=2, center=Free(-10, 10), fwhm=Free(1, 6), prior=priors.Gaussian(10))
    model = Model(term, noise=noise.White(Free(0.1, 3)))
    runs = {
        "jaxev": lambda seed: jaxev.evidence(model, X, y[0], seed=seed).log_value,
        "BlackJAX": nested_sampling(lambda p: jnp.sum(norm.logpdf(y[0], two_peaks(p, jnp), p[4])), LOW, HIGH, 2),
    }

    def quality(name, value):
        scatter = f", scatter {np.std([runs[name](seed) for seed in range(8)], ddof=1):.3f}" if name in runs else ""
        return f"log Z {value:.3f}{scatter}"

    contenders = {name: lambda run=run: run(0) for name, run in runs.items()}
    results = race(contenders | {"BayesicFitting": lambda: bayesicfitting_nested(y[0])})
    report(
        "`evidence` of two peaks with free widths",
        results,
        quality,
        {"BlackJAX": 100, "BayesicFitting": 100},
    )
    print(f"  in a batch of 500: {once(lambda: jaxev.evidence(model, X, y))[0] / 500 * 1e3:.1f} ms each")


def counting(trials=500):
    """How often the true number of peaks wins among 0 to 4."""
    options = {"center": Free(-10, 10), "fwhm": FWHM}
    models = {
        k: Model(terms.constant(), terms.gaussian_peaks(count=k, prior=priors.GPrior(), **options)) for k in range(5)
    }
    flat = {k: Model(terms.constant(), terms.gaussian_peaks(count=k, **options)) for k in range(5)}
    weights, sizes, rng = [1 / math.factorial(k) for k in range(5)], 2 * np.arange(5)[:, None], np.random.default_rng(0)
    print(f"\nCounting peaks, {trials} data sets a case\n  true   1/k!  equal    AIC    BIC  ms a data set  tempered")
    for centers in ([], [0], [-4, 3], [-5, 0, 5]):
        y = peaks(centers, rng, trials)
        seconds, result = once(lambda y=y: jaxev.compare(models, X, y, prior_weights=weights, tolerance=0.03))
        with warnings.catch_warnings(action="ignore"):
            costs = np.array([jaxev.fit(model, X, y, criterion="profile").cost for model in flat.values()])
        scores = [
            list(result.weights.values()),
            list(result.log_values.values()),
            -costs - sizes,
            -costs - sizes * np.log(200) / 2,
        ]
        shares = "".join(f"{np.mean(np.argmax(score, axis=0) == len(centers)):7.1%}" for score in scores)
        tempered = sum(np.sum(found.method == "tempering") for found in result.evidences.values())
        print(f"  {len(centers):4}{shares}  {seconds / trials * 1e3:13.0f}  {tempered:8}", flush=True)


def calibration(trials=1500):
    """On data drawn from the prior, a model given weight w should be the true one a share w of the time."""
    options = {"center": Free(-10, 10), "fwhm": FWHM, "prior": priors.Gaussian(3)}
    models = {k: Model(terms.gaussian_peaks(count=k, **options), noise=noise.White(0.7)) for k in range(3)}
    rng, prior = np.random.default_rng(0), np.array([0.4, 0.4, 0.2])
    counts = rng.choice(3, trials, p=prior)
    areas = rng.normal(0, 3, (trials, 2, 1)) * (np.arange(2) < counts[:, None])[..., None]
    shapes = np.exp(-((X - rng.uniform(-10, 10, (trials, 2, 1))) ** 2) / 2) / math.sqrt(2 * math.pi)
    y = np.sum(areas * shapes, axis=1) + 0.7 * rng.normal(size=(trials, 200))
    weights = np.array(list(jaxev.compare(models, X, y, prior_weights=prior, tolerance=0.03).weights.values()))
    print(f"\nCalibration, {trials} data sets from the prior\n  mean weight  share true")
    for low in np.arange(0, 1, 0.2):
        chosen = (weights >= low) & (weights <= low + 0.2)
        share = np.mean((np.arange(3)[:, None] == counts)[chosen])
        print(f"  {weights[chosen].mean():11.3f}  {share:.3f} ± {np.sqrt(share * (1 - share) / chosen.sum()):.3f}")


JOBS = [evidence, counting, calibration]

if __name__ == "__main__":
    main(JOBS)
