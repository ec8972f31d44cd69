import time

from sqlalchemy import text

from annotator.storage.home import Home


def test_advisory_lock_is_reacquired_after_connection_drops(postgres, tmp_path):
    home = Home.create(tmp_path / "home", database=postgres.create_database())
    # pg_locks also lists the locks of other tests' databases on this server.
    holders = (
        "FROM pg_locks WHERE locktype = 'advisory' "
        "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    )
    with home.locks.acquire("x"):
        with home.read() as session:
            assert session.scalar(text(f"SELECT pg_terminate_backend(pid, 5000) {holders}"))
            deadline = time.monotonic() + 60
            while not session.scalar(text(f"SELECT count(*) {holders}")):
                assert time.monotonic() < deadline
        assert home.locks.is_held("x")
    assert not home.locks.is_held("x")
