"""Cutting work into vectors and tasks."""

from collections.abc import Iterator

from edgewise.jit import Expr, Function, Index, at_most
from edgewise.units import ceil_div

TASKS_PER_THREAD = 4
"""Enough for work stealing to balance fast and slow threads."""
MIN_TASK_WORK = 4000
"""In vector operations: a few microseconds, against the fraction of one that handing out a task costs."""
MIN_SHARE_WORK = 200
"""For a thread's only task. Even small steps are shared, or their data would have to move between the cores' caches."""


def task_count(work: int, threads: int) -> int:
    """The number of tasks for `work` vector operations."""
    affordable = work // MIN_TASK_WORK
    if threads == 1 or affordable < threads:
        return max(min(work // MIN_SHARE_WORK, threads), 1)
    return min(affordable // threads, TASKS_PER_THREAD) * threads


def share(task: Expr, tasks: int, items: int) -> tuple[Index, Index]:
    """The first item of a task and the one after its last, with shares as equal as can be."""
    return (0, items) if tasks == 1 else (task * items // tasks, (task + 1) * items // tasks)


def blocks(f: Function, total: int, size: int) -> Iterator[tuple[Index, int]]:
    """The start and length of each block of a range: a loop over the whole ones, and then what is left."""
    for start in f.range(0, total - total % size, size):
        yield start, size
    if total % size:
        yield total - total % size, total % size


def even_blocks(f: Function, total: int, size: int) -> Iterator[tuple[Index, int]]:
    """As few blocks as `blocks` gives, but with lengths that differ by at most one."""
    length, longer = divmod(total, ceil_div(total, size))
    for start in f.range(0, longer * (length + 1), length + 1):
        yield start, length + 1
    for start in f.range(longer * (length + 1), total, length):
        yield start, length


def blocks_between(f: Function, first: Index, stop: Index, total: int, size: int) -> Iterator[tuple[Index, int]]:
    """As `blocks`, from the block of one number to the block before another."""
    whole = total // size
    for block in f.range(first, at_most(stop, whole)) if whole else ():
        yield block * size, size
    if total % size:
        with f.when((f.index(first) <= whole) & (f.index(stop) > whole)):
            yield whole * size, total % size


def block_lengths(f: Function, block: Index, total: int, size: int) -> Iterator[int]:
    """The length of a block, counted over repeated ranges of `total`. A shorter last block gets its own code."""
    count = ceil_div(total, size)
    last = total - (count - 1) * size
    if count == 1 or last == size:
        yield last
        return
    is_last = (f.index(block) % count).equals(count - 1)
    for condition, length in ((~is_last, size), (is_last, last)):
        with f.when(condition):
            yield length


def vectors_of(count: int, lanes: int) -> list[tuple[int, int]]:
    """The start and length of each vector in a block."""
    return [(i * lanes, min(lanes, count - i * lanes)) for i in range(ceil_div(count, lanes))]
