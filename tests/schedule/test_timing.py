"""The closed forms of a chain's timing, against a simulation that follows each row."""

import random

import pytest

from emx_cgen.ir import INT8
from emx_cgen.ir.tensor import Tensor
from emx_cgen.schedule.sweeps import Reach, Sweep
from emx_cgen.schedule.timing import SweepRun, Timing, lead_for, window_for

WIDTH = 3  # elements in a row


def layers(shapes, height=120):
    """Each (kernel, stride, pad) reads the one before. A stride of None adds the tensor from three layers back."""
    tensors, sweeps = [Tensor(INT8, (height, WIDTH))], []
    for kernel, stride, pad in shapes:
        reads = [Reach(tensors[-1], False, (stride or 1) * WIDTH, -pad * WIDTH, (kernel - pad) * WIDTH - 1)]
        reads += [Reach(tensors[-3], False, WIDTH, 0, WIDTH - 1)] if stride is None else []
        height = (height + 2 * pad - kernel) // (stride or 1) + 1
        tensors.append(Tensor(INT8, (height, WIDTH)))
        sweeps.append(Sweep(None, 0, height, (*reads, Reach(tensors[-1], True, WIDTH, 0, WIDTH - 1))))
    return tensors, sweeps


def accesses(timing, beats):
    """In the order of time: the tick, the reach, and the elements of one band."""
    for tick in range(max(beat.last for beat in beats.values()) + 1):
        for n, beat in beats.items():
            band, rest = divmod(tick - beat.first, beat.period)
            if rest == 0 and 0 <= band < beat.count:
                sweep = timing.run.sweeps[n]
                first, last = band * timing.rows[n], min((band + 1) * timing.rows[n], sweep.extent) - 1
                for reach in sweep.reaches:
                    start, stop = first * reach.slope + reach.first, last * reach.slope + reach.last + 1
                    yield tick, reach, range(max(start, 0), min(stop, reach.root.size))


@pytest.mark.parametrize("seed", range(40))
def test_rows_are_written_before_they_are_read_and_stay_in_their_windows(seed):
    pick = random.Random(seed).choice
    shapes = [(kernel := pick([1, 2, 3, 5]), pick([1, 1, 2, 3]), pick(range(kernel))) for _ in range(3)]
    shapes[seed % 3 + 1 : seed % 3 + 1] = [(3, 1, 1), (5, 1, 2), (1, None, 0)]
    tensors, sweeps = layers(shapes)
    timing = Timing(SweepRun(sweeps), [min(pick([1, 1, 2, 3, 4]), sweep.extent) for sweep in sweeps])
    assert timing.run.earliest[-1] == 0
    beats = timing.beats(range(len(sweeps)))
    windows = {tensor: window_for(timing.cursors[tensor], beats) for tensor in tensors[1:-1]}
    lead = lead_for(timing.cursors[tensors[-1]], timing.cursors[tensors[0]], beats)
    written = dict.fromkeys(tensors, 0) | {tensors[0]: tensors[0].size}
    for tick, reach, elements in accesses(timing, beats):
        if reach.writes:
            written[reach.root] = elements.stop
        assert elements.stop <= written[reach.root]
        if window := windows.get(reach.root):
            slides = sum(at <= tick for at in range(window.beat.first, window.beat.last + 1, window.beat.period))
            start = window.start + (slides - 1) * window.step
            assert start <= elements.start and elements.stop <= start + window.size
        if reach.root is tensors[0]:
            assert written[tensors[-1]] <= lead + elements.start


def test_a_window_holds_no_more_rows_than_its_reader_needs():
    tensors, sweeps = layers([(1, 1, 0), (3, 1, 1), (5, 2, 2), (1, 1, 0)])
    timing = Timing(SweepRun(sweeps), [1] * 4)
    windows = [window_for(timing.cursors[tensor], timing.beats(range(4))) for tensor in tensors[1:-1]]
    assert [(window.size // WIDTH, window.is_brief) for window in windows] == [(3, False), (5, False), (1, True)]


def test_readers_that_move_at_different_speeds_share_no_chain():
    _, sweeps = layers([(1, 1, 0), (3, 2, 1), (1, 1, 0), (1, None, 0)])
    assert SweepRun(sweeps).earliest[-1] > 0
