import asyncio

from muxd.aio.census import Census


async def test_it_agrees_with_asyncio():
    earlier = asyncio.create_task(asyncio.Event().wait())
    census = Census.of_loop()
    assert Census.of_loop() is census
    later = [asyncio.create_task(asyncio.Event().wait(), name="later") for _ in range(3)]
    assert census.unfinished == len(asyncio.all_tasks()) == 5

    for task in (earlier, *later):
        task.cancel()
    await asyncio.wait([earlier, *later])
    assert census.unfinished == 1
