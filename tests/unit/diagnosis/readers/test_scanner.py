"""With and without Hyperscan, the same is found."""

import pytest

from jobwise.diagnosis.readers import scanner
from jobwise.diagnosis.readers.vocabulary import ALARM_PATTERNS
from jobwise.diagnosis.signatures.library import built_in


@pytest.mark.skipif(not scanner.HAS_HYPERSCAN, reason="needs Hyperscan")
def test_both_ways_find_the_same_texts_and_the_same_lines(monkeypatch):
    literals = sorted({one.text for one in built_in().signatures})
    text = "\n".join(one.example.upper() for one in built_in().signatures).encode()

    def found():
        ends = scanner.Scanner(literals[::9], ALARM_PATTERNS, once=False).ends(text, len(text))
        return scanner.Scanner(literals).present(text), {text.rfind(b"\n", 0, end) for end in ends}

    fast = found()
    monkeypatch.setattr(scanner, "HAS_HYPERSCAN", False)
    assert found() == fast
    assert min(map(len, fast)) > 300
