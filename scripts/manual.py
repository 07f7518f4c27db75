"""MkDocs hooks for the pages that are not in docs/: the README, the changelog and the API."""

import inspect
import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from types import ModuleType

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from typer.testing import CliRunner

from autonomy_gym.cli import app
from autonomy_gym.envs import ENVIRONMENTS

ROOT = Path(__file__).parents[1]
ROOT_FILES = {"index.md": "README.md", "CHANGELOG.md": "CHANGELOG.md"}
PACKAGES = ("", ".callbacks", ".agents", ".wrappers", ".exact", ".experiments.sweep")
# Classes that no package exports, but that its functions return.
RESULTS = (
    "analysis.explain.explanation.Explanation",
    "analysis.reliance.summary.Reliance",
    "analysis.reliance.horizon.LagCurve",
    "analysis.content.summary.MemoryContent",
    "analysis.machine.machine.Machine",
    "analysis.compare.comparison.Comparison",
    "callbacks.periodic.Result",
    "information.measures.Diagnostics",
    "information.pid.decomposition.Decomposition",
    "envs.model.TabularModel",
    "exact.markov.merging.MergedChain",
    "exact.planning.Iterate",
    "exact.open_loop.empowerment.ControlValues",
    "experiments.sweep.running.SweepReport",
)


class AsInHelp(griffe.Extension):
    """Mends what mkdocstrings misreads in the source."""

    def on_object(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            # Only the plural is set as a Python session.
            text = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
            obj.docstring.value = text.replace(
                "for `measure`", "for [`measure`][autonomy_gym.measure]"
            )

    def on_function(self, *, func: griffe.Function, **_: object) -> None:
        """Two decorators add the options of `measure` to a signature, at run time."""
        if any(d.callable_path.endswith((".takes", ".spelled_out")) for d in func.decorators):
            signature = inspect.signature(griffe.dynamic_import(func.path))
            stated = {parameter.name: parameter for parameter in func.parameters}
            func.parameters = griffe.Parameters(
                *(stated.get(name) or described(p) for name, p in signature.parameters.items())
            )


def described(parameter: inspect.Parameter) -> griffe.Parameter:
    return griffe.Parameter(
        parameter.name,
        kind=griffe.ParameterKind[parameter.kind.name.lower()],
        default=repr(parameter.default),
        annotation=re.sub(r"(\w+\.)+", "", inspect.formatannotation(parameter.annotation)),
    )


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {uri: root_page(name) for uri, name in ROOT_FILES.items()}
    for suffix in PACKAGES:
        package = import_module(f"autonomy_gym{suffix}")
        pages[f"api/{suffix[1:] or package.__name__}.md"] = package_page(package)
    pages["api/agents.md"] += entries(["autonomy_gym.agents.recurrent_dqn.policies.MlpLstmPolicy"])
    pages["api/results.md"] = "# Results\n" + entries(f"autonomy_gym.{name}" for name in RESULTS)
    pages["api/envs.md"] = environments_page()
    pages["api/command.md"] = command_page()
    for uri, text in pages.items():
        files.append(File.generated(config, uri, content=text))
    files.append(File.generated(config, "CITATION.cff", abs_src_path=str(ROOT / "CITATION.cff")))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Link each public name in the prose to its entry in the reference."""
    paths = {}
    for suffix in PACKAGES:
        package = import_module(f"autonomy_gym{suffix}")
        for name in exports(package):
            paths[f"{suffix[1:] or 'ag'}.{name}"] = f"{package.__name__}.{name}"
            if name[0].isupper() or suffix == ".experiments.sweep":
                paths[name] = f"{package.__name__}.{name}"

    def link(found: re.Match[str]) -> str:
        path = paths.get(found["name"])
        return f"[{found[0]}][{path}]" if path else found[0]

    # Blocks, headings and links are matched only to be passed over.
    pattern = r"^```(?s:.*?)^```|^#.*|\[[^\]\n]*\]\(|`(?P<name>[^`\n]+)`"
    return re.sub(pattern, link, markdown, flags=re.MULTILINE)


def root_page(name: str) -> str:
    return (ROOT / name).read_text(encoding="utf-8").replace("](docs/", "](")


def exports(package: ModuleType) -> list[str]:
    names = [name for name in package.__all__ if callable(getattr(package, name))]
    return sorted(names, key=lambda name: (name[0].isupper(), name))


def entries(paths: Iterable[str]) -> str:
    return "".join(f"\n::: {path}\n" for path in paths)


def package_page(package: ModuleType) -> str:
    paths = [f"{package.__name__}.{name}" for name in exports(package)]
    return f"# {package.__name__}\n\n{package.__doc__}\n{entries(paths)}"


def environments_page() -> str:
    page = "# autonomy_gym.envs\n"
    for name, (entry_point, _) in ENVIRONMENTS.items():
        page += entries([f"autonomy_gym.envs.{entry_point.replace(':', '.')}"])
        page += f"    options: {{heading: {name}, toc_label: {name}, members: [to_grid]}}\n"
    return page


def command_page() -> str:
    page = "# The command\n"
    for command in app.registered_commands:
        name = command.callback.__name__
        text = CliRunner().invoke(app, [name, "--help"], prog_name="autonomy-gym").output
        page += f"\n## autonomy-gym {name}\n\n```text\n{text}```\n"
    return page
