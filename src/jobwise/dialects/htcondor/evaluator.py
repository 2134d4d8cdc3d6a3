"""Evaluates ClassAd expressions with HTCondor's own library: one request in, one answer out.

The library is native code that deep input can crash, so this module only ever runs as a process
of its own. `classads` starts it.
"""

import importlib
import json
import math
import sys
from typing import Any


def _answer(classad: Any, request: dict[str, Any]) -> dict[str, Any]:
    own, invalid = {}, []
    for name, text in request["ad"].items():
        try:
            own[name] = classad.ExprTree(text)
        except (classad.ClassAdException, ValueError):
            invalid.append(name)
    results = []
    for attributes in request["targets"]:
        target = classad.ClassAd(attributes)
        # A name with no scope is the job's if it has one, else the node's.
        scope = classad.ClassAd(attributes)
        for name, expression in own.items():
            scope[name] = expression
        row = []
        for name in request["questions"]:
            value = own[name].simplify(scope, target).eval() if name in own else None
            plain = type(value) in (bool, int, str) or (
                type(value) is float and math.isfinite(value)
            )
            row.append(value if plain else None)
        results.append(row)
    return {"invalid": invalid, "results": results}


def main() -> None:
    classad = importlib.import_module("classad2")
    json.dump(_answer(classad, json.load(sys.stdin)), sys.stdout)


if __name__ == "__main__":
    main()
