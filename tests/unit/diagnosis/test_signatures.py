"""Every built-in signature against its example, and the files that users add."""

import re

from jobwise.diagnosis.engine import diagnose
from jobwise.diagnosis.readers.logs import read_logs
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


def test_a_known_message_keeps_its_cause_in_a_python_exception():
    traceback = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    f()\n'
    raised = [
        each
        for each in built_in().signatures
        if each.role in ("reason", "error", "consequence")
        and re.match(r"(?!java)[\w.]+Error: ", each.example)
    ]
    told = {
        each.id: diagnose(read_logs([("log", Page.of(traceback + each.example))], built_in())).cause
        for each in raised
    }
    assert len(told) > 10
    assert told == {each.id: each.cause for each in raised}


def test_no_two_built_in_signatures_have_one_id():
    ids = [each.id for each in built_in().signatures]
    assert sorted(ids) == sorted(set(ids))
