"""Draw docs/images/estimation.png: `python -m scripts.figures.estimation`."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes

from autonomy_gym.analysis.autonomy import record_trajectories
from autonomy_gym.envs.making import make_env
from autonomy_gym.estimation import Clusters, Estimator, Trajectories, resolution_curve
from autonomy_gym.experiments.presets import build_model
from autonomy_gym.information.measures import Measures, label
from autonomy_gym.reporting.plotting import COLORS, panels, save_figure
from scripts.checks import machines

PATTERN, SETTINGS = "autonomy_gym/RepeatingPattern-v0", {"hide_prob": 0.5}
STEPS_APART, N_CHECKPOINTS = 480, 50


def checkpoints() -> list[Trajectories]:
    model, env, rollouts = (
        build_model(PATTERN, SETTINGS, anneal=False),
        make_env(PATTERN, **SETTINGS),
        [],
    )
    for _ in range(N_CHECKPOINTS):
        rollouts.append(record_trajectories(model, env, env_state="observation"))
        model.learn(STEPS_APART, reset_num_timesteps=False)
    return rollouts


def draw_band(panel: Axes, curve: dict[int, Measures], field: str, name: str) -> None:
    values = [getattr(measures, field) for measures in curve.values()]
    bounds = np.transpose([measures.interval(field) for measures in curve.values()])
    panel.plot(list(curve), values, color=COLORS[field], label=name)
    panel.fill_between(list(curve), *bounds, color=COLORS[field], alpha=0.25, linewidth=0)


def draw_resolutions(panel: Axes, trajectories: Trajectories, title: str) -> None:
    resolutions = (2, 4, 8, 16, 32, 64, 128, 256)
    curve = resolution_curve(trajectories, resolutions)
    for field in ("a_star", "a_m", "ntic"):
        draw_band(panel, curve, field, label(field))
    panel.set(xscale="log", xlabel="cells", title=title)
    panel.set_xticks(resolutions, map(str, resolutions))
    panel.minorticks_off()


def draw_training(panel: Axes, rollouts: list[Trajectories]) -> None:
    steps = STEPS_APART * np.arange(len(rollouts))
    for blur, style in ((0.05, ":"), (0.1, "-"), (0.2, "--")):
        curve = [Estimator(Clusters(blur=blur))(checkpoint).a_m for checkpoint in rollouts]
        panel.plot(steps, curve, style, color=COLORS["a_m"], label=f"blur {blur:g}")
        changes = np.abs(np.diff(curve[len(curve) // 2 :]))
        print(f"blur {blur:g}, second half: mean {changes.mean():.3f}, most {changes.max():.3f}")
    panel.set(xlabel="training steps", title="A_0 of the LSTM in training")
    panel.set_ylim(bottom=0)
    panel.legend(frameon=False)


def main() -> None:
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    states, env = machines.random_machine("branching", 12, 2, rng).run([30] * 100, rng)
    machine, rollouts = (
        Trajectories.from_episodes(machines.embed(states, 64, rng), env),
        checkpoints(),
    )

    figure, (left, middle, right) = panels(1, 3, width=3.4)
    draw_resolutions(left, machine, "A machine with 12 states")
    draw_resolutions(middle, rollouts[-1], "A trained LSTM")
    draw_training(right, rollouts)
    left.set_ylabel("bits")
    left.legend(frameon=False)
    print(save_figure(figure, Path("docs/images/estimation.png")))


if __name__ == "__main__":
    main()
