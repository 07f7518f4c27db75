"""Draw the built-in mazes for docs/environments.md: python -m scripts.figures.mazes"""

from pathlib import Path

from autonomy_gym.envs.maze import MazeEnv
from autonomy_gym.envs.maze_layouts import LAYOUTS
from autonomy_gym.reporting.plotting import panels, save_figure

PICTURE = Path(__file__).parents[2] / "docs" / "images" / "maze-layouts.png"


def main() -> None:
    cases = {f'"{name}"': {"layout": name} for name in LAYOUTS}
    cases["with goal and scatter"] = {"goal": (9, 9), "scatter": [(3, 8), (8, 2)]}
    figure, axes = panels(1, len(cases), width=2.0, height=2.2)
    for panel, (title, settings) in zip(axes, cases.items(), strict=True):
        maze = MazeEnv(**settings, render_mode="rgb_array")
        maze.reset(seed=0)
        panel.imshow(maze.render())
        panel.set_title(title, fontsize=10)
        panel.set_anchor("N")
        panel.set_axis_off()
    save_figure(figure, PICTURE)


if __name__ == "__main__":
    main()
