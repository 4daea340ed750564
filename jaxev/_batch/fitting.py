"""A fit of each data set of a batch."""

from functools import partial
from typing import Any

import numpy as np

from jaxev._batch.jobs import Batch, Work
from jaxev._batch.streaming import reduce, streams
from jaxev._io.data import Data
from jaxev._io.limits import check_results
from jaxev._model.problem import Problem
from jaxev._optimize.method import Method
from jaxev._runtime.lanes import Held
from jaxev._runtime.progress import Progress
from jaxev._search.optimum import Optimum, find_optimum
from jaxev._uncertainty.diagnosis import columns_are_doubtful
from jaxev._uncertainty.estimate import Estimate, estimate, reads_points


def run_fit(
    data: Data, method: Method, max_steps: int, progress: Progress | None = None, lone: bool = True
) -> Estimate:
    """Unless `lone`, a single data set runs, and rounds, as it would in a batch."""
    check_results(data.binding.model, data.total)
    batch = Batch(data, bool(method.shared), lone, reduce(data) if streams(data) else None)
    found = batch.run(partial(_fit, max_steps=max_steps, method=method), progress)
    return found._replace(cost=found.cost - data.origins.log_det(data.binding.model, found.params))


def _fit(block: Work, max_steps: int, method: Method) -> Held[Estimate]:
    job, lanes = block.job, block.job.lanes
    optimum = find_optimum(job, block.given, block.survey, lanes.common(np.int32(max_steps)), method)
    problem = job.problem if reads_points(job.model, method) else job.outline
    found, flag = lanes.call(_estimate, problem, optimum, method=method)
    doubtful = lanes.read(flag)
    if problem is block.whole or not lanes.anywhere(doubtful):
        return found
    return lanes.update(_estimate_again, (found,), block.whole, optimum, where=doubtful, method=method)[0]


def _estimate(problem: Problem, optimum: Optimum, *, method: Method) -> tuple[Estimate, Any]:
    """Also returns whether only a look at the columns themselves can tell the status."""
    doubtful = problem.valid & columns_are_doubtful(problem.model, optimum.descent.point)
    return estimate(problem, optimum, method), doubtful


def _estimate_again(_: Estimate, problem: Problem, optimum: Optimum, *, method: Method) -> tuple[Estimate]:
    return (estimate(problem, optimum, method),)
