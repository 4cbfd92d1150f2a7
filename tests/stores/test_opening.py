import pytest

from autograms_ctx import Autogram
from autograms_ctx.stores import SQLiteStore, open_store


@pytest.mark.asyncio
async def test_a_location_names_the_same_store_each_time(location):
    async with open_store(location) as store:
        await Autogram(lambda: "Hello.", store=store).reply("hi", conversation_id="a")
    async with open_store(location) as store:
        assert await store.conversations() == ["a"]
        assert isinstance(store, SQLiteStore) == ("://" not in location)


def test_a_path_object_is_a_sqlite_file(tmp_path):
    assert repr(open_store(tmp_path / "a.db")) == repr(SQLiteStore(tmp_path / "a.db"))


@pytest.mark.parametrize(
    "text", ["mysql://u:secret@127.0.0.1", "dbname=a password=secret", "postgresql:/u:secret@h"]
)
def test_any_other_database_is_refused_without_its_password(text):
    with pytest.raises(ValueError, match="postgresql://") as caught:
        open_store(text)
    assert "secret" not in str(caught.value)
