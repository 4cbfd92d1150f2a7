from tests.messages.conftest import (  # noqa: F401
    address,
    anyio_backend,
    postgres_url,
    pytest_generate_tests,
    redis_url,
    store,
)
