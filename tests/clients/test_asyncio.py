import asyncio
from contextlib import aclosing

import pytest

from tests.clients.hosts import CONFIG, FOREVER_S, threads
from tests.support import free_port, wait_for
from updater_client import AsyncClient, Rejected, RequestError, Unreachable, watch_async
from updater_client.verbs import Verbs


def test_every_verb_is_awaitable_even_a_new_one(start, monkeypatch):
    daemon = start(CONFIG)
    monkeypatch.setattr(Verbs, "streams", lambda self: list(self.status()["streams"]), raising=False)

    async def main():
        async with AsyncClient(daemon.serve) as client:
            client.observe("s", 15, trials=35, k="a")
            await client.observe_many("s", [1, 0, 7], k="b")
            with pytest.raises(Rejected):
                await client.flush()
            assert client.lost == {"above_trials": 1}
            assert [row["n"] for row in await client.summary("s")] == [35, 2]
            assert [page["columns"]["n"] async for page in client.pages("s")] == [[35, 2]]
            assert await client.expect("s", lambda rate: rate, {"k": "a"}) == pytest.approx(16 / 37)
            assert await asyncio.gather(*(client.streams() for _ in range(100))) == [["s"]] * 100
            with pytest.raises(RequestError, match="unknown stream"):
                await client.summary("typo")
            assert not hasattr(client, "typo")
            async with aclosing(watch_async(daemon.publish, "s")) as tables:
                assert len(await anext(tables)) == 2
                client.observe("s", True, k="c")
                while len(await anext(tables)) < 3:
                    pass

    asyncio.run(main())


def test_a_flood_from_a_coroutine_loses_nothing_while_the_daemon_is_up(start):
    daemon = start(CONFIG)

    async def main():
        async with AsyncClient(daemon.serve, max_buffer=20_000) as client:
            for _ in range(100_000):
                client.observe("s", True, k="a")
            await client.observe_many("s", [True] * 100_000, k="a")

    asyncio.run(main())
    assert daemon.accepted("s") == 200_000


def test_with_no_daemon_the_loop_turns_and_cancelled_calls_leave_no_thread():
    address = f"tcp://127.0.0.1:{free_port()}"
    before = threads()

    async def main():
        client = AsyncClient(address, timeout=FOREVER_S, max_buffer=10)
        for _ in range(15):
            client.observe("s", True)
        calls = [client.flush(), anext(watch_async(address, "s")), *(client.status() for _ in range(100))]
        tasks = [asyncio.ensure_future(call) for call in calls]
        assert not (await asyncio.wait(tasks, timeout=0.3))[0]
        assert await asyncio.to_thread(str, "the default executor is free")
        with pytest.raises(Unreachable, match="10 events are not yet on disk"):
            await client.flush(0)
        for task in tasks:
            task.cancel()
        with pytest.raises(Unreachable):
            await client.close(0)
        assert client.lost == {"dropped": 5, "unsent": 10}

    asyncio.run(main())
    wait_for(lambda: threads() <= before)
