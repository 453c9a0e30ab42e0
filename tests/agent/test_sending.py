import contextlib
import random

import pytest

from fastcol.wire.frames import Body, Frame, FrameReader, FrameType, ProtocolError
from fastcol.wire.sending import RETRY_MAX_S, Sender, Welcome
from tests.agent.receiver import welcome


def frame(kind, sequence, message):
    return Frame(kind, sequence, Body.of(message)).encode()


def sender_with(*tokens):
    sender = Sender("n1", "test", 0, 30)
    assert list(sender.receive(welcome(3, now=77))) == [Welcome(77)]
    for token in tokens:
        sender.send(token, Body.of(token), 10)
    return sender


def test_nothing_may_be_sent_before_the_welcome():
    sender, reader = Sender("n1", "test", 0, 30), FrameReader()
    reader.feed(sender.hello)
    (hello,) = reader
    assert hello.type == FrameType.HELLO
    assert hello.body.decode() == {"host": "n1", "software": "test"}
    assert sender.room == 0
    assert (sender.is_overdue(30), sender.is_overdue(31)) == (False, True)


def test_answers_in_any_order_and_byte_by_byte():
    sender = sender_with("a", "b", "c")
    assert sender.room == 0
    data = frame(FrameType.RETRY, 3, {"reason": "busy", "after_ms": 250})
    data += frame(FrameType.STORED, 1, {"rejected": 4})
    retry, stored = (answer for byte in data for answer in sender.receive(bytes([byte])))
    assert (retry.token, retry.reason, retry.after_s) == ("c", "busy", 0.25)
    assert (stored.token, stored.rejected) == ("a", 4)
    assert (sender.room, sender.unanswered) == (2, ["b"])
    assert (sender.is_overdue(40), sender.is_overdue(41)) == (False, True)


@pytest.mark.parametrize("after_ms", [-5, float("nan"), "soon", 10**15, None])
def test_an_odd_delay_cannot_stall_or_spin_the_sender(after_ms):
    (answer,) = sender_with("a").receive(frame(FrameType.RETRY, 1, {"after_ms": after_ms}))
    assert 1 <= answer.after_s <= RETRY_MAX_S


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (frame(FrameType.ERROR, 0, {"reason": "too old"}), "too old"),
        (frame(FrameType.STORED, 9, {}), "answers nothing"),
        (frame(FrameType.STORED, 1, [1]), "not a map"),
        (Frame(FrameType.STORED, 1, Body(b"\xc1")).encode(), "unreadable"),
        (welcome(now=0), "answers nothing"),
        (b"HTTP/1.1 400 Bad Request", "starts with 'FC'"),
    ],
)
def test_a_broken_server_is_named_and_loses_no_batch(data, message):
    sender = sender_with("a")
    with pytest.raises(ProtocolError, match=message):
        list(sender.receive(data))
    assert sender.unanswered == ["a"]


def test_damaged_answers_raise_only_the_protocol_error():
    dice = random.Random(0)
    good = frame(FrameType.RETRY, 1, {"reason": "busy" * 20, "after_ms": 250})
    for _ in range(2000):
        data = bytearray(good)
        data[dice.randrange(len(data))] = dice.randrange(256)
        sender, answers = sender_with("a"), []
        with contextlib.suppress(ProtocolError):
            answers = [answer.token for answer in sender.receive(bytes(data))]
        assert answers + sender.unanswered == ["a"]
