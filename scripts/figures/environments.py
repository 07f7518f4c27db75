"""Draw the picture of docs/environments.md: python -m scripts.figures.environments"""

from pathlib import Path

from autonomy_gym.envs.making import make_env
from autonomy_gym.reporting.plotting import panels, save_figure

CAPTIONS = {
    "RepeatingPattern-v0": "the pattern, above a hidden cycle",
    "FoodGrid-v0": "the agent, and food in a corner",
    "TMaze-v0": "the cue has the color of its arm",
    "Parity-v0": "the bit, and the parity as a disc",
}

figure, axes = panels(1, len(CAPTIONS), width=2.8, height=2.3)
for panel, (env_id, caption) in zip(axes, CAPTIONS.items(), strict=True):
    env = make_env(env_id, render_mode="rgb_array")
    env.reset(seed=0)
    env.step(1)
    panel.imshow(env.render())
    panel.set_title(f"{env_id}\n{caption}", fontsize=9)
    panel.set_axis_off()
    panel.set_anchor("N")
save_figure(figure, Path(__file__).parents[2] / "docs/images/environments.png")
