# SPDX-License-Identifier: BSD-3-Clause
"""Unmodified perftest on the emulator predicts what others measured on real cards."""

import pytest

from bench import published

TOLERANCES = {"A, latency": 0.10, "A, rate": 0.15, "B, rate": 0.15, "B, latency": 0.30, "C": 0.25}
# The model is not fitted on set C, and misses these of its figures by so much. The manual says so.
MISSES = {"the same in batches of 16, on 4 QPs": 0.26, "reads, all to all, 88 QPs": 0.50,
          "reads, all to all, 176 QPs": 0.38, "reads, all to all, 350 QPs": 0.28,
          "reads, all to all, 790 QPs": 0.28}
SAMPLE = published.FIGURES[::30]


@pytest.mark.parametrize("figures", [
    pytest.param(SAMPLE, id="sample"),
    *(pytest.param([figure for figure in published.FIGURES if figure.group == group], id=group,
                   marks=pytest.mark.ci) for group in TOLERANCES)])
def test_predictions_are_near_the_published_figures(figures):
    assert figures
    errors = {f"{figure.group}: {figure.name}": (
        figure.error(predicted), pytest.approx(MISSES[figure.name], abs=0.02)
        if figure.name in MISSES else pytest.approx(0, abs=TOLERANCES[figure.group]))
        for figure, predicted in zip(figures, published.predictions(figures))}
    assert {name: error for name, (error, allowed) in errors.items() if error != allowed} == {}
