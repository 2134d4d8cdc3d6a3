"""Rules for the source as a whole. The order of its layers is in pyproject.toml."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import jobwise

SOURCE = Path(jobwise.__file__).parent


def test_no_module_imports_itself_by_way_of_others():
    graph = grimp.build_graph("jobwise", cache_dir=None)  # imports inside functions count too
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_no_two_classes_have_one_name():
    trees = (ast.parse(path.read_text()) for path in SOURCE.rglob("*.py"))
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    # The public `jobwise.Job` is a handle on the queue's.
    assert [name for name, count in names.items() if count > 1] == ["Job"]
