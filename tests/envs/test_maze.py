import gymnasium as gym
import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from autonomy_gym.envs.maze import MazeEnv
from autonomy_gym.envs.maze_layouts import LAYOUTS, read_layout
from autonomy_gym.envs.moves import DOWN, LEFT, RIGHT, UP

CLEAN = "S.#\n.*G\n"


def steps(maze):
    return maze.model.transitions().toarray().reshape(maze.model.n_states, 5, -1)


def test_walls_and_edges_block_and_the_goal_ends_the_episode():
    env = gym.make("autonomy_gym/Maze-v0", layout="S#.\n..G", render_mode="ansi")
    assert env.reset(seed=0)[0] == 0
    walk = [env.step(action) for action in (LEFT, UP, RIGHT, DOWN, RIGHT)]
    assert [step[:3] for step in walk] == [(state, 0, False) for state in (0, 0, 0, 2, 3)]
    assert env.render() == "S#.\n.AG\n"
    assert env.step(RIGHT) == (4, 1, True, False, {"is_success": True, "state": 4})


def test_slips_and_sensor_errors_spread_over_the_other_moves():
    maze = MazeEnv("...\n...\n...", slip_prob=0.2, sensor_noise=0.4)
    assert steps(maze)[4, RIGHT] == pytest.approx([0, 0.05, 0, 0.05, 0.05, 0.8, 0, 0.05, 0])
    assert steps(maze)[0, LEFT, [0, 1, 3]] == pytest.approx([0.9, 0.05, 0.05])
    assert maze.model.observations.toarray()[0, [0, 1, 3]] == pytest.approx([0.8, 0.1, 0.1])


def test_a_scattering_cell_acts_on_the_step_after_it_is_entered():
    maze = MazeEnv("S*#..")
    assert steps(maze)[0, RIGHT].tolist() == [0, 1, 0, 0]
    assert (steps(maze)[1] == 0.25).all()
    sometimes = MazeEnv("S*#..", scatter_prob=0.4)
    assert steps(sometimes)[1, LEFT] == pytest.approx([0.7, 0.1, 0.1, 0.1])


def test_without_a_start_any_floor_cell_is_one():
    assert MazeEnv(".*G.").model.initial.tolist() == [0.5, 0, 0, 0.5]


@pytest.mark.parametrize("name", LAYOUTS)
def test_built_in_layouts_are_connected(name):
    assert connected_components(steps(MazeEnv(name)).sum(axis=1))[0] == 1


def test_goals_and_scattering_cells_can_be_added_to_a_layout():
    maze = MazeEnv("S.#\n...", goal=(1, 2), scatter=[(1, 1)])
    assert np.array_equal(maze.layout, read_layout(CLEAN))
    assert np.array_equal(maze.to_grid(range(5)), [[0, 1, np.nan], [2, 3, 4]], equal_nan=True)


@pytest.mark.parametrize(
    "text",
    [
        "S.#\r\n.*G\r\n",
        "\ufeffS.#\r\n.*G",
        "S.#\r.*G\r",
        "\n \n\t\nS.#\n.*G\n\n  \n",
        "    S.#  \n    .*G\t\n",
    ],
)
def test_a_layout_reads_the_same_however_it_was_saved(text, tmp_path):
    path = tmp_path / "my maze.txt"
    path.write_bytes(text.encode())
    for layout in (path, str(path), text.removeprefix("\ufeff")):
        assert np.array_equal(read_layout(layout), read_layout(CLEAN))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layout": "\nS..\n.x.\n"}, "line 3, column 2: unknown character 'x'"),
        ({"layout": "  S..\n  . .\n"}, "line 2, column 4: unknown character ' '"),
        ({"layout": "S..\n..\n"}, "line 2, column 3: this row has 2 cells, and the first has 3"),
        ({"layout": "S..\n....\n"}, "line 2, column 4: this row has 4 cells"),
        ({"layout": "S..\n\n...\n"}, "line 2, column 1: this row has 0 cells"),
        ({"layout": "S..x"}, "line 1, column 4"),
        ({"layout": "." * 5000 + "x"}, "line 1, column 5001"),
        ({"layout": "roms"}, "no layout file 'roms'. Built in are rooms"),
        ({"layout": " \n"}, "is empty"),
        ({"layout": "#G#"}, "nowhere to start"),
        ({"layout": ["S..", "..."]}, "Join a list"),
        ({"layout": "." * 250_001}, "at most 250,000 cells"),
        ({"layout": "S" + "*" * 2000}, "at most 999 scattering cells"),
        ({"goal": (0, 5)}, r"goal \(0, 5\) is a '#'"),
        ({"goal": (-1, 0)}, "outside the maze"),
        ({"goal": 3}, r"as \(row, column\)"),
        ({"scatter": [(1, 2), (3,)]}, r"as \(row, column\)"),
        ({"slip_prob": 1.5}, "slip_prob must be a probability"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        MazeEnv(**settings)


def test_errors_in_a_file_name_it(tmp_path):
    path = tmp_path / "maze.txt"
    path.write_bytes(b"\r\nS..\r\n..o\r\n")
    with pytest.raises(ValueError, match=r"maze\.txt, line 3, column 3"):
        MazeEnv(path)
    path.write_text(CLEAN, encoding="utf-16")
    with pytest.raises(ValueError, match="Save it with the encoding UTF-8"):
        MazeEnv(path)
