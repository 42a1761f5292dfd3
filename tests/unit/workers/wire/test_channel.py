import io

import pytest

from scrapy_offparse._workers.wire import channel


def test_messages_keep_their_parts_and_their_order():
    messages = [[], [b""], [b"a", b"", b"\r\n\x00\x1a"], [b"head", b"x" * (1 << 20), b"tail"]]
    pipe = io.BytesIO()
    for message in messages:
        channel.send(pipe, message)
    pipe.seek(0)
    assert [channel.receive(pipe) for _ in messages] == messages
    assert pipe.read() == b""


def test_a_message_that_is_cut_anywhere_is_the_end():
    pipe = io.BytesIO()
    channel.send(pipe, [b"result", b"data"])
    for length in range(pipe.tell()):
        with pytest.raises(EOFError):
            channel.receive(io.BytesIO(pipe.getvalue()[:length]))


def test_a_message_does_not_wait_in_a_buffer():
    raw = io.BytesIO()
    pipe = io.BufferedWriter(raw)
    channel.send(pipe, [b"a"])
    assert channel.receive(io.BytesIO(raw.getvalue())) == [b"a"]
