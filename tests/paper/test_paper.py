import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxev.paper import bumps, mean
from jaxev.paper.command import main


def test_the_command(tmp_path, capsys):
    main(["--json", "--output", str(tmp_path)])
    report = json.loads(capsys.readouterr().out)
    # An independent brute-force study gave 0.050 and 0.011, each to about 3%.
    assert_allclose([report["theta"]["mse"], report["center"]["mse"]], [0.050, 0.011], rtol=0.1)
    assert_allclose([report["theta"]["bound"], report["center"]["bound"]], [0.0504, 0.0073], rtol=0.01)
    assert report["failed"] == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["figure1.png", "figure2.png", "figure3.png"]

    main(["--trials", "70", "--seed", "1", "--output", str(tmp_path)])
    text = capsys.readouterr().out
    assert "70 trials" in text
    assert "0.0271" in text


@pytest.mark.slow
def test_the_reading_as_printed_where_y_reaches_4e7():
    rows = bumps.summary(bumps.run("printed", 200))
    assert_allclose([rows["theta"]["bound"], rows["center"]["bound"]], [0.0239, 0.0035], rtol=0.02)
    assert_allclose([rows["theta"]["mse"], rows["center"]["mse"]], [0.0239, 0.0035], rtol=0.5)


def test_table_2():
    assert mean.table_2() == {"a": [0, 1, 2, 3], "maximum_likelihood": [0, 1, 4, 9], "area": [0, 2, 8, 18]}


def test_the_limits_of_a_widening_gaussian_prior():
    found = mean.widening_gaussian([1e3, 1e6])
    assert found.log_evidence[1] - found.log_evidence[0] == pytest.approx(-np.log(1e3), abs=1e-5)
    assert found.fitting[1] == pytest.approx(4)
    assert_allclose([found.log_bayes_factor[1], found.log_area_ratio], -2.3637, atol=1e-4)


def test_a_widening_uniform_prior_loses_the_logarithm_of_its_width():
    log_area = -4 - np.log(2 * np.pi) / 2 - np.log(2) / 2
    assert_allclose(mean.widening_uniform([20, 2000]), log_area - np.log([20, 2000]), atol=0.03)
