"""Every public name documents its arguments and its result, and has an example that runs."""

import dataclasses
import doctest
import inspect
import re
import sys
from importlib import import_module

import pytest
from gymnasium.envs.registration import load_env_creator

import autonomy_gym as ag


def public_names():
    packages = [ag, ag.agents, ag.callbacks, ag.exact, ag.wrappers]
    packages.append(import_module("autonomy_gym.experiments.sweep"))
    found = {
        f"{package.__name__}.{name}": getattr(package, name)
        for package in packages
        for name in package.__all__
    }
    for entry_point, _ in ag.envs.ENVIRONMENTS.values():
        found[f"envs.{entry_point}"] = load_env_creator(f"autonomy_gym.envs.{entry_point}")
    return {
        name.removeprefix("autonomy_gym."): value
        for name, value in found.items()
        if callable(value)
    }


PUBLIC = public_names()
by_name = pytest.mark.parametrize("name", PUBLIC)


def section(value, title):
    """The indented text under a heading of the value's own docstring."""
    text = inspect.cleandoc(value.__doc__ or "")
    found = re.search(rf"^{title}:\n((?: +.*\n?|\n)+)", text, re.MULTILINE)
    return found[1] if found else ""


def entries(value, title):
    return re.findall(r"^    \**(\w+):", section(value, title), re.MULTILINE)


def assert_fields_are_documented(cls):
    fields = {field.name for field in dataclasses.fields(cls) if not field.name.startswith("_")}
    missing = fields - {*entries(cls, "Attributes"), *entries(cls, "Args")}
    assert not missing, f"{cls.__name__} lacks these under Attributes"


@by_name
def test_the_arguments_are_documented(name):
    value = PUBLIC[name]
    assert not re.search(r"^\s*:(param|returns?|raises)", value.__doc__, re.MULTILINE)
    if dataclasses.is_dataclass(value):
        assert_fields_are_documented(value)
    elif not (inspect.isclass(value) and issubclass(value, Exception)):
        parameters = inspect.signature(value).parameters
        documented = set(entries(value, "Args"))
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            documented &= set(parameters)  # It may also list the options that it passes on.
        assert documented == set(parameters)


@pytest.mark.parametrize("name", [name for name in PUBLIC if not inspect.isclass(PUBLIC[name])])
def test_the_result_is_documented(name):
    function = inspect.unwrap(PUBLIC[name])
    assert section(function, "Returns").strip()
    known = vars(sys.modules[function.__module__])
    for word in re.findall(r"\w+", str(function.__annotations__["return"])):
        if dataclasses.is_dataclass(known.get(word)):
            assert_fields_are_documented(known[word])


@by_name
@pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")
@pytest.mark.filterwarnings("error::autonomy_gym.callbacks.periodic.MeasurementFailedWarning")
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, report = section(PUBLIC[name], "Example"), []
    example = doctest.DocTestParser().get_doctest(source, {"__name__": "example"}, name, None, 0)
    assert example.examples
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    assert not runner.run(example, out=report.append).failed, "".join(report)
