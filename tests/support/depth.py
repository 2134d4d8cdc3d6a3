"""How much is tried: `make test` has to fit in CI's time, and `make test-all` does not."""

import os

IS_THOROUGH = bool(os.environ.get("THOROUGH"))


def examples(thorough):
    """How many examples a property is tried on."""
    return thorough if IS_THOROUGH else thorough // 3
