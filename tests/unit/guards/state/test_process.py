import contextvars
import decimal

from scrapy_offparse._guards.state import process


def test_looking_at_the_process_gives_a_task_no_decimal_context_to_hand_down():
    task = contextvars.Context()
    usual = task.run(process.read)
    assert not task
    task.run(decimal.setcontext, decimal.Context(prec=3))
    assert task.run(process.read) != usual
