import asyncio

from scrapy.http import Response

from scrapy_offparse._dispatch.backpressure.gate import CallbackGate

PAGES = [Response(f"http://a.test/{n}") for n in range(3)]


def test_pages_enter_in_order_and_only_while_it_is_open():
    async def scenario():
        gate, entered = CallbackGate(), []

        async def visit(page):
            await gate.enter(page)
            entered.append(page)
            gate.close()

        tasks = [asyncio.create_task(visit(page)) for page in PAGES]
        for count in (1, 2, 3):
            for _ in range(5):
                await asyncio.sleep(0)
            assert entered == PAGES[:count]
            gate.open()
            assert count == 3 or not gate.lets_in(PAGES[0])
        await asyncio.gather(*tasks)

    asyncio.run(scenario())


def test_a_page_that_is_cancelled_in_line_holds_nobody_up():
    async def scenario():
        gate = CallbackGate()
        gate.close()
        first, second = (asyncio.create_task(gate.enter(page)) for page in PAGES[:2])
        await asyncio.sleep(0)
        gate.open()
        first.cancel()
        await asyncio.wait_for(second, 10)
        assert gate.has_only(PAGES[1]) and not gate.has_only(PAGES[0])

    asyncio.run(scenario())
