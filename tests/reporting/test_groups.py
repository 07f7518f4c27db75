import numpy as np
import pytest
from scipy import stats

from autonomy_gym.experiments.stored_runs import Place, read_runs
from autonomy_gym.reporting.runs.figures import curves_figure, finals_figure
from autonomy_gym.reporting.runs.overview import overview_figure
from tests.stored import write_sweep, write_train


def groups_in(folder):
    return read_runs([Place(folder, None)]).groups


def test_means_and_bands_are_those_of_scipy(tmp_path):
    values = np.random.default_rng(0).random((6, 3))
    for seed, row in enumerate(values):
        write_train(tmp_path / str(seed), dict(zip((0, 10, 20), row, strict=True)), seed)
    (group,) = groups_in(tmp_path)
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    curve = group.curve("a_m")
    np.testing.assert_allclose([curve.mean, curve.low, curve.high], [values.mean(0), low, high])
    assert group.final("a_m") == pytest.approx((values[:, 2].mean(), (high - low)[2] / 2, 6))
    (panel,) = curves_figure([group], ["a_m"]).axes
    np.testing.assert_allclose(panel.lines[0].get_xydata().T, [[0, 10, 20], values.mean(0)])


def test_seeds_are_interpolated_but_never_carried_past_their_end(tmp_path):
    write_train(tmp_path / "a", {0: 0, 10: 10, 40: 40}, seed=0)
    write_train(tmp_path / "b", {4: 8, 20: 40}, seed=1, planned=40)
    (group,) = groups_in(tmp_path)
    assert np.array(group.curve("a_m")).tolist() == [
        [0, 4, 10, 20, 40],
        [0, 6, 15, 30, 40],
        [0, 4, 10, 20, 40],
        [0, 8, 20, 40, 40],
        [1, 2, 2, 2, 1],
    ]
    assert group.final("a_m")[::2] == (40, 1)


def test_a_lone_run_has_its_own_interval(tmp_path):
    write_train(tmp_path, {0: 1, 5: 2}, shift=1.0)
    curve = groups_in(tmp_path)[0].curve("action_shift")
    assert (curve.low.tolist(), curve.high.tolist()) == ([0.9, 0.9], [1.1, 1.1])


def test_final_values_are_drawn_over_the_number_that_varies(tmp_path):
    write_sweep(tmp_path, lambda seed, size: {"y": [size**2 + seed]}, {"size": [3, 1, 2]}, 3)
    (panel,) = finals_figure(groups_in(tmp_path), ["y"]).axes
    assert panel.get_xlabel() == "size"
    assert panel.containers[0].lines[0].get_xydata().tolist() == [[1, 2], [2, 5], [3, 10]]


def test_small_charts_share_their_scale(tmp_path):
    write_sweep(tmp_path, lambda seed, top: {"step": [0, 1], "y": [0, top]}, {"top": [1, 4]}, 1)
    (panel,) = overview_figure(groups_in(tmp_path), ["y"]).axes
    rises = [line[0, 1] - line[1, 1] for line in panel.collections[-1].get_segments()]
    assert rises[1] == pytest.approx(4 * rises[0])
    assert rises[0] > 0
    assert "0 to 4" in [text.get_text() for text in panel.texts]
