"""Draw a T-maze agent's machines for docs/machines.md: python -m scripts.figures.machines"""

from pathlib import Path

import autonomy_gym as ag
from autonomy_gym.experiments.presets import build_model, preset_for
from autonomy_gym.reporting.plotting import save_figure

IMAGES = Path(__file__).parents[2] / "docs" / "images"
OBSERVATIONS, ACTIONS = ["corridor", "cue up", "cue down", "junction"], ["up", "down"]


def main() -> None:
    model = build_model("TMaze-v0").learn(preset_for("TMaze-v0").timesteps)
    for keep in ("actions", "return"):
        machine = ag.extract_machine(model, None, keep)
        save_figure(machine.plot(OBSERVATIONS, ACTIONS), IMAGES / f"machine-{keep}.png")


if __name__ == "__main__":
    main()
