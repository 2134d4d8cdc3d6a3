"""Every built-in signature against its example, and the files that users add."""

import pytest

from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.signatures.library import built_in, mistake_in


def test_each_built_in_signature_matches_its_example_and_no_earlier_one_takes_it():
    library = built_in()
    assert [mistake for each in library.signatures if (mistake := mistake_in(each))] == []
    taken = [
        each.id
        for each in library.signatures
        if each.id not in {clue.signature for clue in library.read(Page.of(each.example))}
    ]
    assert taken == []


def test_no_two_built_in_signatures_have_one_id():
    ids = [each.id for each in built_in().signatures]
    assert sorted(ids) == sorted(set(ids))
