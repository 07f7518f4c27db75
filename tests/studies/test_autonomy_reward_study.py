import numpy as np
import pytest

from autonomy_gym.envs.moves import STAY
from scripts.studies import autonomy_reward as study


@pytest.mark.parametrize(("measure", "least"), [("a_m", 3.5), ("ntic", 0.7)])
def test_ppo_raises_the_measure_that_it_is_paid_in(measure, least):
    at_random = study.in_an_episode(np.full((study.MODEL.n_states, 5), 0.2))
    trained = study.in_an_episode(study.train(measure, 40_000, seed=0))
    assert getattr(trained, measure) > least > getattr(at_random, measure) + 0.6


def test_standing_still_keeps_all_four_bits_of_the_start():
    still = np.eye(5)[np.full(study.MODEL.n_states, STAY)]
    episode, long_run = study.in_an_episode(still), study.in_the_long_run(still)
    assert episode.a_star == pytest.approx(4)
    assert episode.values() == pytest.approx(long_run.values(), abs=0.01)
    assert study.draw_habits({"a_m": still}).axes[0].get_title().startswith("Paid in A_0\nA_0 3.94")
