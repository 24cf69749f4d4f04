import random
import weakref
from functools import partial

from pyworkq._engine import DelayedCall

from ..options.helpers import HOUR, pass_time
from ..support import Payload


def test_calls_are_in_order_of_time_and_then_of_arrival():
    chance, made = random.Random(1), []
    wanted = [(chance.randrange(1, 20), number) for number in range(2000)]
    calls = {each: DelayedCall(each[0] * HOUR, partial(made.append, each)) for each in wanted}
    for each in chance.sample(wanted, 1000):
        calls.pop(each).cancel()
    pass_time(10.5 * HOUR)
    assert made == sorted(each for each in calls if each[0] <= 10)
    pass_time(10 * HOUR)
    assert made == sorted(calls)


def test_a_call_that_raises_stops_no_other(caplog):
    DelayedCall(HOUR, lambda: 1 / 0)
    pass_time(HOUR)
    assert "ZeroDivisionError" in caplog.text


def test_cancelling_lets_go_at_once():
    payload = Payload()
    reference, call = weakref.ref(payload), DelayedCall(HOUR, partial(id, payload))
    del payload
    call.cancel()
    assert reference() is None
