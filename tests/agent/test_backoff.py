import random

from fastcol.backoff import Backoff, jittered


def test_pauses_double_to_the_cap_and_start_again_after_a_reset():
    backoff = Backoff(1, 5)
    assert [next(backoff) for _ in range(5)] == [1, 2, 4, 5, 5]
    backoff.reset()
    assert next(backoff) == 1


def test_jitter_leaves_the_programs_own_generator_alone():
    before, backoff = random.getstate(), Backoff(8, 8, (0.5, 1.5))
    pauses = [next(backoff) for _ in range(50)] + [jittered(8) for _ in range(50)]
    assert len(set(pauses)) == 100 and 4 <= min(pauses) < max(pauses) <= 12
    assert random.getstate() == before
