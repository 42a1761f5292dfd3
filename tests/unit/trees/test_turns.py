from scrapy_offparse._trees.turns import Turns, next_turn


def test_next_turn_waits_for_one_turn(loop):
    task = loop.start(next_turn())
    assert not task.is_done
    loop.turn()
    assert task.is_done


def test_turns_go_in_order_of_arrival_each_in_a_later_turn_of_the_loop(loop):
    turns = Turns()
    blocks = [loop.enter(turns.take()) for _ in range(3)]
    for block in blocks:
        loop.turn(3)
        assert [each for each in blocks if each.is_inside] == [block]
        block.leave()
        assert not any(each.is_inside for each in blocks)


def test_a_cancelled_turn_holds_nobody_up(loop):
    turns = Turns()
    running, waiting, last = (loop.enter(turns.take()) for _ in range(3))
    waiting.cancel()
    loop.turn()
    assert not last.is_inside
    running.cancel()
    loop.turn()
    assert last.is_inside
