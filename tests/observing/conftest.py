import logging

import pytest


@pytest.fixture
def no_complaints(caplog):
    """Neither an observer's failure nor OpenTelemetry's "Failed to detach context" is logged."""
    yield
    records = caplog.get_records("call")
    assert [r.getMessage() for r in records if r.levelno >= logging.WARNING] == []
