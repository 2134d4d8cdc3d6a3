"""The commands that a Python script starts through `subprocess` or `os.system`."""

import ast
import warnings

from jobwise.context.scripts.calls import ANYTHING, ScriptCall
from jobwise.context.scripts.shell import shell_calls

_RETURNS_A_STATUS = ("run", "call", "system")
_STARTS = (*_RETURNS_A_STATUS, "check_call", "check_output", "Popen")


def python_calls(text: str) -> list[ScriptCall]:
    """The commands that a script starts. One is unchecked if its status is thrown away."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    unused = {node.value for node in nodes if isinstance(node, ast.Expr)}
    values = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    calls: list[ScriptCall] = []
    for node in nodes:
        if isinstance(node, ast.Call) and node.args and (name := _function(node)) in _STARTS:
            raises = any(keyword.arg == "check" for keyword in node.keywords)
            is_checked = raises or node not in unused or name not in _RETURNS_A_STATUS
            command = node.args[0]
            command = values.get(command.id, command) if isinstance(command, ast.Name) else command
            calls += (ScriptCall(node.lineno, 0, words, is_checked) for words in _commands(command))
    return calls


def _function(call: ast.Call) -> str | None:
    match call.func:
        case ast.Name(name) | ast.Attribute(ast.Name("subprocess" | "sp" | "os"), name):
            return name
    return None


def _commands(node: ast.expr) -> list[list[str]]:
    if isinstance(node, ast.List | ast.Tuple) and node.elts:
        return [[_text(item) for item in node.elts]]
    line = _text(node).replace(ANYTHING, "${_}")
    return [["sh", "-c", _text(node)], *(call.words for call in shell_calls(line))]


def _text(node: ast.expr) -> str:
    match node:
        case ast.Constant(str(value)):
            return value
        case ast.JoinedStr(parts):
            return "".join(map(_text, parts))
        case ast.BinOp(ast.Constant(str(start)), ast.Add()):
            return start + ANYTHING
    return ANYTHING
