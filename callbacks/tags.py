"""The tags under which `AutonomyCallback` logs."""

from autonomy_gym.analysis.survey import Surveyed
from autonomy_gym.information.measures import Measures, tag


def short_name(field: str, history: int) -> str:
    return tag(field, history).partition("/")[2]


def values_of(found: Surveyed) -> dict[str, float]:
    values = measure_values(found.measures)
    values |= {f"performance/{name}": value for name, value in found.performance.items()}
    for name, (value, interval) in found.reliance.items():
        values |= {f"reliance/{name}": value, **interval_values(name, interval)}
    for name in ("largest_action_shift", "horizon"):
        if (value := getattr(found, name)) is not None:
            values[f"reliance/{name}"] = float(value)
    return values | (behavior_values(found.behavior) if found.behavior else {})


def measure_values(measures: Measures) -> dict[str, float]:
    """The measures, their shares of the total, their intervals and the diagnostics."""
    history, diagnostics = measures.history, measures.diagnostics
    values = {tag(field, history): value for field, value in measures.values().items()}
    for field, share in measures.normalized().values().items():
        if field != "total":
            values[f"normalized/{short_name(field, history)}"] = share
    for field, bounds in measures.intervals.items():
        values |= interval_values(short_name(field, history), bounds)
    return values | {
        "diagnostics/samples": diagnostics.n_samples,
        "diagnostics/agent_symbols": diagnostics.n_agent_symbols,
        "diagnostics/env_symbols": diagnostics.n_env_symbols,
        "diagnostics/undersampled": int(diagnostics.undersampled),
        "diagnostics/under_resolved": int(diagnostics.under_resolved),
        "diagnostics/gap": diagnostics.gap,
    }


def behavior_values(measures: Measures) -> dict[str, float]:
    diagnostics = measures.diagnostics
    return {
        f"behavior/{short_name(f, measures.history)}": v for f, v in measures.values().items()
    } | {
        "behavior/classes": diagnostics.n_agent_symbols,
        "behavior/samples": diagnostics.n_samples,
        "behavior/flagged": int(diagnostics.undersampled or diagnostics.under_resolved),
    }


def interval_values(name: str, bounds: tuple[float, float]) -> dict[str, float]:
    return dict(zip(interval_tags(name), bounds, strict=True))


def interval_tags(name: str) -> tuple[str, str]:
    return f"interval/{name}_low", f"interval/{name}_high"
