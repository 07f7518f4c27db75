import numpy as np
import pytest

from scripts.studies import rocke_experiments as rocke


@pytest.mark.parametrize("noise", rocke.NOISES)
def test_the_measures_are_equal_without_noise_and_part_as_it_grows(noise):
    curve = rocke.noise_curve(noise, horizon=2, n_levels=3)
    excess = curve.means["causal_path_entropy"] - curve.means["empowerment"]
    assert excess[0] == 0
    assert (np.diff(excess) > 0.05).all()
    assert (excess <= curve.means["noise_entropy"] + 1e-8).all()


@pytest.mark.parametrize("horizon", [1, 2, 3])
def test_only_the_entropy_planner_at_horizon_1_visits_a_scattering_cell(horizon):
    for measure in rocke.REWARDS:
        maze = rocke.paid_maze(measure, horizon)
        planner = rocke.follow(maze, rocke.plan(maze))
        scatters = (measure, horizon) == ("causal_path_entropy", 1)
        assert planner.ever_scatters == scatters
        assert planner.scattered_share == (pytest.approx(0.184, abs=1e-3) if scatters else 0)


def test_trained_agents_seek_or_shun_the_scattering_cells():
    shares = []
    for measure in rocke.REWARDS:
        maze = rocke.paid_maze(measure, horizon=1)
        shares.append(rocke.follow(maze, rocke.train(maze, 20_000, seed=0)).scattered_share)
    at_random = rocke.follow(maze, np.full((len(maze.bits), 5), 0.2)).scattered_share
    assert 3 * shares[0] < at_random < shares[1] / 3
