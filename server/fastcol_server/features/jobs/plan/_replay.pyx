"""Replays jobs against a pool of equal nodes: first come, first served, with best fit.

A job takes as many whole nodes as it fills, and the rest of its GPUs in one more node. A job of
less than one GPU shares a GPU with others like it.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, ceil
from libc.stdint cimport int32_t, uint64_t

cdef extern from *:
    int __builtin_ctzll(unsigned long long) nogil

cdef enum:
    PARTS = 1000  # of a shared GPU
    ROOM_MAX = 1023
    WORDS = 16  # a bit for each room up to ROOM_MAX
    NONE = -1


cdef struct Bin:
    int32_t room
    int32_t before
    int32_t after
    int32_t link  # a node's: the next that its job holds whole; a shared GPU's: its node


@cython.final
cdef class _Bins:
    """Nodes or GPUs, listed by their room so that the tightest fit is found at once."""

    cdef object memory
    cdef Bin* bins
    cdef int32_t first[ROOM_MAX + 1]
    cdef uint64_t listed[WORDS]

    def __cinit__(self, Py_ssize_t count):
        cdef int32_t[:, ::1] cells = np.zeros((count, 4), np.int32)
        self.memory = cells
        self.bins = <Bin*> &cells[0, 0]
        for room in range(ROOM_MAX + 1):
            self.first[room] = NONE

    cdef inline int32_t tightest(self, int32_t room) noexcept nogil:
        cdef int word = room >> 6
        cdef uint64_t bits = self.listed[word] & (~<uint64_t> 0 << (room & 63))
        while not bits:
            word += 1
            if word == WORDS:
                return NONE
            bits = self.listed[word]
        return self.first[word * 64 + __builtin_ctzll(bits)]

    cdef inline void change(self, int32_t which, int32_t by) noexcept nogil:
        """A bin with no room is on no list."""
        cdef Bin* one = &self.bins[which]
        if one.room:
            if one.after != NONE:
                self.bins[one.after].before = one.before
            if one.before != NONE:
                self.bins[one.before].after = one.after
            else:
                self.first[one.room] = one.after
                if one.after == NONE:
                    self.listed[one.room >> 6] &= ~(<uint64_t> 1 << (one.room & 63))
        one.room += by
        if one.room:
            one.before, one.after = NONE, self.first[one.room]
            if one.after != NONE:
                self.bins[one.after].before = which
            self.first[one.room] = which
            self.listed[one.room >> 6] |= <uint64_t> 1 << (one.room & 63)


cdef struct Running:
    double end
    int32_t place  # a node, the first of a chain of whole nodes, or a shared GPU
    int32_t amount  # GPUs of that node, 0 for whole nodes, or minus the parts of that GPU


@cython.final
cdef class _Pool:
    cdef _Bins nodes, shared
    cdef int32_t node_gpus, empty_nodes, shared_used, shared_spare
    cdef object memory
    cdef Running* heap  # by end, from index 1
    cdef Py_ssize_t running

    def __cinit__(self, int32_t nodes, int32_t node_gpus, Py_ssize_t jobs):
        cdef double[:, ::1] cells = np.empty((2 * jobs + 2, 2))
        self.memory = cells
        self.heap = <Running*> &cells[0, 0]
        self.nodes = _Bins(nodes)
        self.shared = _Bins(min(<Py_ssize_t> nodes * node_gpus, jobs + 1))
        self.node_gpus, self.empty_nodes, self.shared_spare = node_gpus, nodes, NONE
        for node in range(nodes):
            self.nodes.change(node, node_gpus)

    cdef inline void change_node(self, int32_t node, int32_t by) noexcept nogil:
        self.empty_nodes -= self.nodes.bins[node].room == self.node_gpus
        self.nodes.change(node, by)
        self.empty_nodes += self.nodes.bins[node].room == self.node_gpus

    cdef inline bint start_whole(self, int32_t gpus, double end) noexcept nogil:
        cdef int32_t whole = 0, rest = gpus, node = NONE, chain = NONE
        cdef bint opens = False
        if gpus >= self.node_gpus:
            whole, rest = gpus // self.node_gpus, gpus % self.node_gpus
        if rest:
            node = self.nodes.tightest(rest)
            if node == NONE:
                return False
            opens = self.nodes.bins[node].room == self.node_gpus
        if whole + opens > self.empty_nodes:
            return False
        if rest:
            self.change_node(node, -rest)
            self.push(end, node, rest)
        if whole:
            for _ in range(whole):
                node = self.nodes.first[self.node_gpus]
                self.change_node(node, -self.node_gpus)
                self.nodes.bins[node].link = chain
                chain = node
            self.push(end, chain, 0)
        return True

    cdef inline bint start_shared(self, int32_t parts, double end) noexcept nogil:
        cdef int32_t gpu = self.shared.tightest(parts), node
        if gpu != NONE:
            self.shared.change(gpu, -parts)
        else:
            node = self.nodes.tightest(1)
            if node == NONE:
                return False
            self.change_node(node, -1)
            if self.shared_spare == NONE:
                gpu = self.shared_used
                self.shared_used += 1
            else:
                gpu = self.shared_spare
                self.shared_spare = self.shared.bins[gpu].link
            self.shared.bins[gpu].link = node
            self.shared.change(gpu, PARTS - parts)
        self.push(end, gpu, -parts)
        return True

    cdef inline void finish_until(self, double now) noexcept nogil:
        cdef int32_t place, amount
        while self.running and self.heap[1].end <= now:
            place, amount = self.heap[1].place, self.heap[1].amount
            self.pop()
            if amount > 0:
                self.change_node(place, amount)
            elif amount == 0:
                while place != NONE:
                    self.change_node(place, self.node_gpus)
                    place = self.nodes.bins[place].link
            elif self.shared.bins[place].room - amount < PARTS:
                self.shared.change(place, -amount)
            else:  # its last job: the GPU goes back to its node
                self.shared.change(place, -self.shared.bins[place].room)
                self.change_node(self.shared.bins[place].link, 1)
                self.shared.bins[place].link = self.shared_spare
                self.shared_spare = place

    cdef inline void push(self, double end, int32_t place, int32_t amount) noexcept nogil:
        self.running += 1
        self.rise(self.running, Running(end, place, amount))

    cdef inline void rise(self, Py_ssize_t hole, Running entry) noexcept nogil:
        cdef Running* heap = self.heap
        while hole > 1 and heap[hole >> 1].end > entry.end:
            heap[hole] = heap[hole >> 1]
            hole >>= 1
        heap[hole] = entry

    cdef inline void pop(self) noexcept nogil:
        """The hole sinks to a leaf first, which takes no branch that is hard to predict."""
        cdef Running* heap = self.heap
        cdef Py_ssize_t last = self.running, hole = 1, child = 2
        while child < last:
            child += heap[child + 1].end < heap[child].end
            heap[hole] = heap[child]
            hole, child = child, 2 * child
        self.running -= 1
        if hole != last:
            self.rise(hole, heap[last])


def replay(
    const double[::1] arrivals,
    const double[::1] durations,
    const double[::1] gpus,
    int32_t nodes,
    int32_t node_gpus,
    double target_s=INFINITY,
    Py_ssize_t late_max=0,
):
    """Each job's wait, for jobs in order of arrival.

    None as soon as a job proves too large for the pool, or more than `late_max` jobs have waited
    over `target_s`.
    """
    cdef Py_ssize_t job, count = arrivals.shape[0]
    if not count == durations.shape[0] == gpus.shape[0]:
        raise ValueError("the columns differ in length")
    if not (0 < node_gpus <= ROOM_MAX and 0 < <long long> nodes * node_gpus < 2**31):
        raise ValueError(f"no pool has {nodes} nodes of {node_gpus} GPUs")
    waits = np.empty(count)
    cdef double[::1] wait = waits
    cdef _Pool pool = _Pool(nodes, node_gpus, count)
    cdef double now = -INFINITY, size
    cdef bint failed = False
    with nogil:
        for job in range(count):
            size, now = gpus[job], max(now, arrivals[job])
            failed = not 0 < size <= nodes * node_gpus
            while not failed:
                pool.finish_until(now)
                # Parts are rounded down, so that seven sevenths fit one GPU.
                if (
                    pool.start_shared(max(1, <int32_t> (size * PARTS + 1e-6)), now + durations[job])
                    if size < 1
                    else pool.start_whole(<int32_t> ceil(size - 1e-6), now + durations[job])
                ):
                    break
                now = pool.heap[1].end
                failed = now != now  # a NaN would never come to pass
            wait[job] = now - arrivals[job]
            late_max -= wait[job] > target_s
            failed = failed or late_max < 0
            if failed:
                break
    return None if failed else waits
