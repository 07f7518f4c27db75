import sys

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.image import imread

from autonomy_gym import cli, exact
from autonomy_gym.envs.maze import MazeEnv
from autonomy_gym.reporting.state_maps import Board


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["autonomy-gym", "empowerment", *arguments])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code

    return run


def read_table(folder):
    return np.genfromtxt(folder / "empowerment.csv", delimiter=",", names=True)


def test_it_maps_a_layout_file_and_keeps_earlier_results(run, tmp_path):
    (tmp_path / "$a_^$.txt").write_text("S.#\n.*.")
    arguments = ("--layout", "$a_^$.txt", "--set", "sensor_noise=0.2", "--horizon", "2")
    assert run(*arguments) == run(*arguments, "--no-sensor") == 0
    maze = MazeEnv("S.#\n.*.", sensor_noise=0.2)
    for number, sensor in ((1, "observation"), (2, None)):
        folder = tmp_path / "runs" / f"empowerment_{number}"
        table = read_table(folder)
        for name in ("empowerment", "causal_path_entropy", "noise_entropy"):
            expected = getattr(exact, name)(maze, 2, sensor=sensor).bits
            assert table[f"{name}_bits"] == pytest.approx(expected)
        assert table["column"].tolist() == [0, 1, 0, 1, 2]
        assert imread(folder / "empowerment.png").std() > 0.1

    assert "--overwrite" in run("--out", str(folder))
    assert len(read_table(folder)) == 5
    assert run("--env", "TMaze-v0", "--out", str(folder), "--overwrite") == 0
    assert len(read_table(folder)) == 24


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--env", "CartPole-v1"), "no tabular model"),
        (("--env", "FrozenLake-v1", "--horizon", "40"), "largest feasible horizon here is 13"),
        (("--layout", "missing.txt"), "no layout file 'missing.txt'"),
    ],
)
def test_mistakes_give_a_message_and_write_nothing(run, tmp_path, arguments, message):
    assert message in run(*arguments)
    assert not any(tmp_path.iterdir())


def test_toy_text_states_are_drawn_on_their_own_cells():
    ids = {spec.name: spec.id for spec in gym.registry.values() if spec.namespace is None}
    taxi = gym.make(ids["Taxi"])
    decoded = np.array([list(taxi.unwrapped.decode(state)) for state in range(500)])
    assert np.array_equal(Board.of(taxi, 500).cells, decoded[:, :2])
    lake = Board.of(gym.make("FrozenLake-v1", desc=["SFH", "FFG"]), 6)
    assert lake.grid(np.arange(6)).tolist() == [[0, 1, 2], [3, 4, 5]]
    cliff = Board.of(gym.make(ids["CliffWalking"]), 48)
    assert cliff.letters[tuple(cliff.cells[36])] == "S"
