import pytest

pytest.register_assert_rewrite("tests.deploys.deploying")


@pytest.fixture
def site(tmp_path):
    from tests.deploys.deploying import Deploys

    return Deploys(tmp_path)
