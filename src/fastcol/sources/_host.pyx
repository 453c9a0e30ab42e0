"""The host's CPU, memory and I/O pressure, from /proc."""

import os

from libc.stdint cimport int64_t
from libc.stdlib cimport strtoll
from libc.string cimport strlen, strncmp, strstr
from posix.fcntl cimport O_CLOEXEC, O_RDONLY, open as c_open
from posix.unistd cimport close, pread

from fastcol.sources._sampler cimport Channel, Sampler

from fastcol.metrics import BY_NAME

cdef int CPU_UTIL = BY_NAME["cpu_util"].id
cdef int MEM_USED = BY_NAME["host_mem_used"].id
cdef int MEM_TOTAL = BY_NAME["host_mem_total"].id
cdef int IO_PRESSURE = BY_NAME["io_pressure"].id

cdef enum:
    HEAD_BYTES = 256  # all that is needed stands in each file's first lines
    IDLE_COLUMN = 3
    IOWAIT_COLUMN = 4
    CPU_COLUMNS = 8  # the guest columns after these are counted in user time already


cdef void read_head(int descriptor, char* text) noexcept nogil:
    cdef Py_ssize_t size = pread(descriptor, text, HEAD_BYTES - 1, 0)
    text[max(size, 0)] = 0


cdef int64_t number_after(const char* text, const char* name) noexcept nogil:
    cdef char* end
    cdef const char* at = strstr(text, name)
    if at == NULL:
        return -1
    at += strlen(name)
    cdef int64_t number = strtoll(at, &end, 10)
    return number if end != at else -1


cdef class HostSampler(Sampler):
    cdef readonly Channel channel
    cdef int stat, meminfo, pressure
    cdef int64_t busy, total, stalled_us

    def __cinit__(self, proc="/proc"):
        self.stat = self.meminfo = self.pressure = self.stalled_us = -1
        self.stat = c_open(os.fsencode(f"{proc}/stat"), O_RDONLY | O_CLOEXEC)
        self.meminfo = c_open(os.fsencode(f"{proc}/meminfo"), O_RDONLY | O_CLOEXEC)
        self.pressure = c_open(os.fsencode(f"{proc}/pressure/io"), O_RDONLY | O_CLOEXEC)
        self.channel = Channel(("cpu_util", "host_mem_used", "host_mem_total", "io_pressure"), 1)

    def __dealloc__(self):
        close(self.stat)
        close(self.meminfo)
        close(self.pressure)

    cdef bint tick(self, int64_t now) noexcept nogil:
        self.read_cpu(now == self.last_tick + 1)
        self.read_memory()
        self.read_pressure(now == self.last_tick + 1)
        self.emit(self.channel, now - 1)
        return False

    cdef void read_cpu(self, bint contiguous) noexcept nogil:
        cdef char text[HEAD_BYTES]
        cdef char* at = &text[4]
        cdef int64_t busy = 0, total = 0, jiffies
        cdef int column
        read_head(self.stat, text)
        if strncmp(text, "cpu ", 4) == 0:
            for column in range(CPU_COLUMNS):
                jiffies = strtoll(at, &at, 10)
                total += jiffies
                if column != IDLE_COLUMN and column != IOWAIT_COLUMN:
                    busy += jiffies
        if contiguous and 0 < self.total < total:
            self.put(CPU_UTIL, <double>(busy - self.busy) / (total - self.total), 100)
        self.busy, self.total = busy, total

    cdef void read_pressure(self, bint contiguous) noexcept nogil:
        cdef char text[HEAD_BYTES]
        read_head(self.pressure, text)
        cdef int64_t stalled_us = number_after(text, "total=")  # the first line's: some task
        if contiguous and 0 <= self.stalled_us <= stalled_us:
            self.put(IO_PRESSURE, min((stalled_us - self.stalled_us) / 1e6, 1), 100)
        self.stalled_us = stalled_us

    cdef void read_memory(self) noexcept nogil:
        cdef char text[HEAD_BYTES]
        read_head(self.meminfo, text)
        cdef int64_t total_kib = number_after(text, "MemTotal:")
        cdef int64_t available_kib = number_after(text, "MemAvailable:")
        if total_kib > 0:
            self.put(MEM_TOTAL, total_kib / 1024.0, 1)
            if available_kib >= 0:
                self.put(MEM_USED, (total_kib - available_kib) / 1024.0, 1)
