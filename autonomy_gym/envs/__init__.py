"""Gymnasium environments, each defined by a tabular model."""

import gymnasium as gym

# id: (module and class, steps in an episode)
ENVIRONMENTS = {
    "RepeatingPattern-v0": ("repeating_pattern:RepeatingPatternEnv", 30),
    "FoodGrid-v0": ("food_grid:FoodGridEnv", 200),
    "Maze-v0": ("maze:MazeEnv", 200),
    "TMaze-v0": ("t_maze:TMazeEnv", None),
    "Parity-v0": ("parity:ParityEnv", 30),
}


def register_environments() -> None:
    for name, (entry_point, episode_steps) in ENVIRONMENTS.items():
        gym.register(
            f"autonomy_gym/{name}", f"{__name__}.{entry_point}", max_episode_steps=episode_steps
        )
