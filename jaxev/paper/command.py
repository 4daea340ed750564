"""The `jaxev` command."""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

import jax

from jaxev import Study
from jaxev._io.table import Table
from jaxev.paper import bumps, figures, mean

_WIDTHS = [10.0, 100.0, 1000.0, 10000.0]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxev",
        description="Run the numerical examples of Martino & Llorente's paper on the area under the likelihood.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    readings = ", ".join(f"{name} is {reading.formula}" for name, reading in bumps.READINGS.items())
    parser.add_argument("--trials", type=int, default=2000, help="simulated data sets in the study of section 6.2")
    parser.add_argument("--seed", type=int, default=0, help="of the simulated noise")
    parser.add_argument("--basis", choices=bumps.READINGS, default="laplace", help=f"the reading of Eq. 77: {readings}")
    parser.add_argument("--output", type=Path, default=Path("jaxev-output"), help="the folder for the figures")
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    return parser


def main(arguments: list[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.trials < 1:
        parser.error(f"--trials must be at least 1, not {options.trials}")
    began = time.perf_counter()
    result = bumps.run(options.basis, options.trials, options.seed)
    report = {
        "basis": options.basis,
        "trials": options.trials,
        "seed": options.seed,
        "failed": result.failed,
        "seconds": time.perf_counter() - began,
        "device": jax.devices()[0].device_kind,
        **bumps.summary(result),
    }
    if not options.json:
        print(_study_text(report), flush=True)
    limits = mean.widening_gaussian(_WIDTHS)
    report["table_2"] = mean.table_2()
    report["widening"] = {
        "width": _WIDTHS,
        "log_area": limits.log_area,
        "uniform_log_evidence": mean.widening_uniform(_WIDTHS).tolist(),
        "gaussian_log_evidence": limits.log_evidence.tolist(),
        "fitting_term": limits.fitting.tolist(),
        "log_bayes_factor": limits.log_bayes_factor.tolist(),
    }
    try:
        report["figures"] = _save_figures(options, result)
    except ImportError as error:
        report["figures"] = []
        print(f"No figures: {error}", file=sys.stderr)
    except OSError as error:
        parser.exit(1, f"jaxev: cannot write the figures to {options.output}: {error.strerror}\n")
    print(json.dumps(report, indent=2) if options.json else _mean_text(report))


def _save_figures(options: argparse.Namespace, result: Study) -> list[str]:
    drawn = [figures.figure_1(), figures.figure_2(options.basis, options.seed), figures.figure_3(result)]
    options.output.mkdir(parents=True, exist_ok=True)
    paths = [options.output / f"figure{number}.png" for number in (1, 2, 3)]
    for figure, path in zip(drawn, paths, strict=True):
        figure.savefig(path, dpi=130)
    return [str(path) for path in paths]


def _study_text(report: dict[str, Any]) -> str:
    titles = {"mse": "MSE", "mse_error": "Monte Carlo error", "bound": "Cramer-Rao bound", "paper": "paper"}
    rows = [report["theta"], report["center"]]
    columns = {title: ["-" if row[key] is None else f"{row[key]:.4f}" for row in rows] for key, title in titles.items()}
    title = (
        f"Section 6.2: {report['trials']} trials with the basis {bumps.READINGS[report['basis']].formula}, "
        f"from bounds alone; {report['failed']} failed"
    )
    notes = [
        "The MSE is per component. No reading of the paper's basis gives both of its figures.",
        f"{report['seconds']:.1f} s on {report['device']}, compilation included",
    ]
    return Table(title, ["theta", "alpha"], columns, notes).text() + "\n"


def _mean_text(report: dict[str, Any]) -> str:
    variances, widening = report["table_2"], report["widening"]
    estimates = {"maximum likelihood": variances["maximum_likelihood"], "area": variances["area"]}
    titles = {
        "uniform_log_evidence": "log Z, uniform",
        "gaussian_log_evidence": "log Z, Gaussian",
        "fitting_term": "fitting term",
        "log_bayes_factor": "log Bayes factor",
    }
    limits = {title: [f"{value:.2f}" for value in widening[key]] for key, title in titles.items()}
    title = f"Sections 3.1 and 5.4.4: as a prior widens, Z tends to 0, not to S (log S = {widening['log_area']:.2f})"
    parts = [
        Table("Table 2: estimates of the noise variance", [f"y = ±{a:g}" for a in variances["a"]], estimates).text(),
        Table(title, [f"width {width:g}" for width in widening["width"]], limits).text(),
    ]
    return "\n\n".join(parts + ["Figures: " + ", ".join(report["figures"])] * bool(report["figures"]))
