"""Every scheduler in the list has all of its parts, which are found by its name."""

from importlib import import_module

import pytest

from jobwise.dialects.description import describe
from jobwise.dialects.script import language_of
from jobwise.model.job.jobfile import DIALECTS
from jobwise.sites.adapter import Adapter, adapter_of


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_scheduler_has_a_reader_a_writer_an_adapter_and_its_commands(dialect):
    description = describe(dialect)
    if description.script:
        assert language_of(dialect).dialect == dialect
        assert callable(import_module(f"jobwise.dialects.{dialect}.writer").write_directives)
    assert issubclass(adapter_of(dialect), Adapter)
    assert not adapter_of(dialect).__abstractmethods__
    for command, module in description.command_modules().items():
        assert callable(getattr(import_module(f"jobwise.shims.{dialect}.{module}"), command))
