"""Named hyperparameters for `RecurrentDQN.from_preset`."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    # The agent of Ingel et al. (2022). They give its network and its samples, but not the rest.
    # Of two settings tried with their published values in view, this one came closer.
    "paper": {
        "policy_kwargs": {"net_arch": [64], "lstm_hidden_size": 32, "initial_memory": "normal"},
        "sequence_length": 1,
        "burn_in": 0,
        "double_q": False,
        "learning_rate": 1e-3,
        "gamma": 0.9,
        "batch_size": 32,
        "buffer_size": 100_000,
        "train_freq": 10,
        "gradient_steps": 5,
    },
    # The quickest that we found on the repeating pattern, whose rewards are immediate.
    "fast": {
        "policy_kwargs": {"net_arch": [32], "lstm_hidden_size": 32},
        "sequence_length": 30,
        "burn_in": 0,
        "learning_rate": 1e-2,
        "gamma": 0.5,
        "batch_size": 4,
        "learning_starts": 90,
        "train_freq": 2,
        "target_update_interval": 100,
    },
}
