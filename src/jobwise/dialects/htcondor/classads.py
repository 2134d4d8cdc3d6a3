"""ClassAd expressions, evaluated in a process that is thrown away.

A call takes about a tenth of a second and blocks, so ask about many things at once, keep the
answers, and never call from a daemon's event loop.
"""

import ast
import importlib.util
import json
import operator
import re
import subprocess
from collections.abc import Callable, Mapping, Sequence

from jobwise.dialects.source import clean
from jobwise.model.errors import InvalidRequest
from jobwise.system.interpreter import own_command, own_environment

MAX_EXPRESSION_LENGTH = 16_384
MAX_AD_LENGTH = 1_048_576
TIME_LIMIT = 20  # seconds

# None stands for undefined, for error, and for lists and nested ads.
Scalar = bool | int | float | str | None
Attributes = Mapping[str, bool | int | float | str]

_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


class ClassAdsUnavailable(InvalidRequest):
    """HTCondor's library is not installed."""


def quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", clean(text)).replace("\n", "\\n") + '"'


def evaluate(
    ad: Mapping[str, str], questions: Sequence[str], targets: Sequence[Attributes] = ({},)
) -> list[list[Scalar]]:
    """For each target, the values of the attributes of `ad` that `questions` names."""
    invalid, results = _ask(ad, questions, targets)
    if invalid:
        raise InvalidRequest(f"{ad[invalid[0]]!r} is not a ClassAd expression.")
    return results


def invalid_names(ad: Mapping[str, str]) -> list[str]:
    plain = re.compile(r'[0-9]{1,15}|[A-Za-z]{1,5}|"[^"\\]*"')
    doubtful = {name: text for name, text in ad.items() if not plain.fullmatch(text)}
    return _ask(doubtful, (), ())[0] if doubtful else []


def constant(text: str, ad: Mapping[str, str] | None = None) -> Scalar:
    """The value of `text` for a job that has not run yet. Plain sums need no process."""
    word = text.strip().lower()
    if word in ("true", "false"):
        return word == "true"
    if re.fullmatch(r"[-+]?[0-9]{1,18}", word):
        return int(word)
    if re.fullmatch(r"[-+*/%<>=!(). 0-9]{1,200}", word):
        try:
            return _arithmetic(ast.parse(word, mode="eval").body)
        except (SyntaxError, ValueError, ArithmeticError):
            pass
    return evaluate({**(ad or {}), "jobwise_value": text}, ["jobwise_value"])[0][0]


def _arithmetic(node: ast.expr) -> float:
    """The part of the language on which Python agrees with ClassAds."""
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.BinOp(left, operation, right):
            a, b = _arithmetic(left), _arithmetic(right)
            if type(operation) in _OPERATORS:
                return _OPERATORS[type(operation)](a, b)
            whole = isinstance(a, int) and isinstance(b, int) and a >= 0 and b > 0
            if whole and isinstance(operation, ast.Div | ast.Mod):
                return a // b if isinstance(operation, ast.Div) else a % b
    raise ValueError(node)


def _ask(
    ad: Mapping[str, str], questions: Sequence[str], targets: Sequence[Attributes]
) -> tuple[list[str], list[list[Scalar]]]:
    lengths = list(map(len, ad.values()))
    if max(lengths, default=0) > MAX_EXPRESSION_LENGTH or sum(lengths) > MAX_AD_LENGTH:
        raise InvalidRequest(
            f"An expression may have at most {MAX_EXPRESSION_LENGTH:,} characters,"
            f" and all of a job's together {MAX_AD_LENGTH:,}."
        )
    if not importlib.util.find_spec("classad2"):
        raise ClassAdsUnavailable(
            "ClassAd expressions need the htcondor package, which is not installed.",
            "It exists for Linux on x86-64 and ARM64: pip install htcondor.",
        )
    request = {
        "ad": {name: clean(text) for name, text in ad.items()},
        "questions": list(questions),
        "targets": [dict(target) for target in targets],
    }
    try:
        done = subprocess.run(
            own_command("jobwise.dialects.htcondor.evaluator"),
            input=json.dumps(request).encode(),
            capture_output=True,
            env=own_environment() | {"CONDOR_CONFIG": "ONLY_ENV"},
            timeout=TIME_LIMIT,
            check=True,
        )
    except subprocess.TimeoutExpired as error:
        raise InvalidRequest(f"An expression took more than {TIME_LIMIT} s to evaluate.") from error
    except subprocess.CalledProcessError as error:
        raise InvalidRequest(
            "HTCondor's library failed on an expression.", "Make it shorter or less deeply nested."
        ) from error
    answer = json.loads(done.stdout)
    return answer["invalid"], answer["results"]
