"""The rules of the layout that import-linter cannot see: through lazy interfaces, and inside functions."""

import ast
import graphlib
import re
import sys
import tomllib
from collections import Counter, defaultdict
from importlib import import_module
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path

import pytest

from featcore._learners.base.registry import LEARNERS

ROOT = Path(__file__).parents[2]
PACKAGES = {"featcore": ROOT, "featpipe": ROOT / "pipeline", "featflows": ROOT / "flows"}
FILES = {
    ".".join(file.relative_to(base).with_suffix("").parts): file
    for package, base in PACKAGES.items()
    for file in (base / package).rglob("*.py")
}
TREES = {module: ast.parse(file.read_text("utf-8")) for module, file in FILES.items()}
FOLDERS = {module.removesuffix(".__init__") for module in FILES if module.endswith(".__init__")}


def nodes(kind, *packages):
    for module, tree in TREES.items():
        if module.startswith(packages or ""):
            yield from ((module, node) for node in ast.walk(tree) if isinstance(node, kind))


def own_imports():
    """Each importing module, with what it imports from and the name; those inside functions too."""
    for module, node in nodes(ast.ImportFrom):
        if node.module.partition(".")[0] in PACKAGES:
            yield from ((module, node.module, alias.name) for alias in node.names)


def home_of(source, name):
    """The module that defines a name, through any interfaces."""
    if f"{source}.{name}" in FILES or f"{source}.{name}" in FOLDERS:
        return f"{source}.{name}"
    if source in FOLDERS and (stub := FILES[f"{source}.__init__"].with_suffix(".pyi")).exists():
        for node in ast.parse(stub.read_text("utf-8")).body:
            if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
                return home_of(f"{source}.{node.module}", name)
        raise AssertionError(f"{source} does not list {name}")
    return source


def test_no_cycle_between_files_or_between_folders():
    files, folders = defaultdict(set), defaultdict(set)
    for module, source, name in own_imports():
        files[module].add(home := home_of(source, name))
        if (mine := module.rpartition(".")[0]) != (theirs := home if home in FOLDERS else home.rpartition(".")[0]):
            folders[mine].add(theirs)
    del folders["featflows"]  # whose `__main__` only starts the command, which uses the rest
    for graph in (files, folders):
        assert len(list(graphlib.TopologicalSorter(graph).static_order())) > 20


def test_other_folders_are_imported_only_through_their_interface():
    for module, source, name in own_imports():
        target = f"{source}.{name}" if f"{source}.{name}" in FOLDERS else source
        parent = target.rpartition(".")[0]
        assert not parent or module.startswith(f"{parent}.") or parent in PACKAGES, (module, source)
        if module.partition(".")[0] != source.partition(".")[0]:
            assert target in FOLDERS and f"{source}.{name}" not in FILES, (module, source, name)


def test_every_listed_name_exists():
    needing_the_extra = set() if find_spec("torch") else {"featcore._torch"}
    for folder in FOLDERS - {"featflows", "featflows.cli"} - needing_the_extra:
        interface = import_module(folder)
        assert interface.__doc__ and all(hasattr(interface, name) for name in interface.__all__), folder


@pytest.mark.parametrize("package", ["featpipe", "featflows"])
def test_no_private_member_of_another_package_is_touched(package):
    stored = {node.attr for _, node in nodes(ast.Attribute, package) if isinstance(node.ctx, ast.Store)}
    own = (
        stored | {node.name for _, node in nodes(ast.FunctionDef, package)} | {"_replace", "_exit", "_store"}
    )  # Python's and Zarr's
    private = [(module, node.attr) for module, node in nodes(ast.Attribute, package) if re.match("_[a-z]", node.attr)]
    assert [each for each in private if each[1] not in own] == []


def test_the_top_of_each_package_is_small_and_no_two_classes_share_a_name():
    assert all(len(list((base / package).glob("*.py"))) <= 10 for package, base in PACKAGES.items())
    counts = Counter(node.name.lstrip("_") for _, node in nodes(ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_the_pipeline_names_no_learner():
    names = {"DictionaryLearning", "PCA", "ICA", "RICA", "SparseAutoencoder"}
    assert not names & {name for module, _, name in own_imports() if not module.startswith("featcore.")}
    assert not set(LEARNERS.names()) & {node.value for _, node in nodes(ast.Constant, "featpipe", "featflows")}


def test_whatever_is_imported_is_declared():
    def plain(name):
        return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [
        each
        for name in ("formats", "hpc", "onnx", "s3", "tokens", "torch")
        for each in project["optional-dependencies"][name]
    ]
    declared, providers = set(map(plain, project["dependencies"] + extras)), packages_distributions()
    imported = {node.module for _, node in nodes(ast.ImportFrom)}
    imported |= {alias.name for _, node in nodes(ast.Import) for alias in node.names}
    for name in {each.partition(".")[0] for each in imported} - set(PACKAGES) - sys.stdlib_module_names:
        assert declared & set(map(plain, providers.get(name, [name]))), name
