"""Imports run one way, and reach only declared dependencies."""

import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src/kelley"
WITHOUT_PYMC = ("data", "classical")
FAMILIES = ("latent", "rates", "selection")


def imports(folder):
    """Every file under a folder with each name that it imports, within functions too."""
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


def test_each_package_imports_only_those_above_it():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    order = re.findall(r"^\| `(\w+)` \|", page.split("\n## ")[1], re.MULTILINE)
    assert sorted(order) == sorted(path.parent.name for path in SOURCE.glob("*/__init__.py"))
    for position, package in enumerate(order):
        above = [name for name in order[:position] if name not in FAMILIES]
        allowed = tuple(f"kelley.{name}." for name in (*above, package))
        for path, name in imports(SOURCE / package):
            if name.split(".")[0] == "kelley":
                assert f"{name}.".startswith(allowed), f"{path} imports {name}"


def test_no_files_import_each_other():
    def module(path):
        return ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        )

    needs = {module(path): set() for path in SOURCE.rglob("*.py")}
    for path, name in imports(SOURCE):
        if name.startswith("kelley."):
            needs[module(path)].add(name if name in needs else name.rpartition(".")[0])
    assert len(list(TopologicalSorter(needs).static_order())) == len(needs)


def test_the_families_have_the_same_parts():
    for family in FAMILIES:
        parts = {path.stem for path in (SOURCE / family).iterdir()}
        assert parts >= {"builders", "likelihood", "reader", "estimators", "plots", "simulators"}


def test_nothing_asks_for_a_measures_class():
    for path in SOURCE.rglob("*.py"):
        assert not re.search(
            r"isinstance\(.*\b(Score|Items)\)", path.read_text(encoding="utf-8")
        ), path


def test_the_light_packages_load_no_pymc():
    modules = [
        f"kelley.{package}.{path.stem}"
        for package in WITHOUT_PYMC
        for path in (SOURCE / package).glob("[!_]*.py")
    ]
    script = f"import sys, kelley.simulate, {', '.join(modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    named = [name.split(".")[0] for part in WITHOUT_PYMC for _, name in imports(SOURCE / part)]
    assert not {"pymc", "pytensor"} & {*loaded, *named}


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    declared = {re.split("[><=]", line)[0] for group in groups for line in group}
    exempt = {"kelley", *sys.stdlib_module_names}
    providers = packages_distributions()
    for module in {name.split(".")[0] for _, name in imports(SOURCE)} - exempt:
        names = {name.lower().replace("_", "-") for name in providers.get(module, [module])}
        assert names & declared, f"{module} is imported but not declared"
