# Keeps a device's list of processes current. The call is costly, so it is made only when the
# device's memory in use has changed, as it does when a process comes or goes.

from libc.stdint cimport int64_t, uint32_t, INT64_MIN

from fastcol.sources._nvml_abi cimport SUCCESS, Lister, ProcessEntry, is_unsupported

cdef enum:
    PROCESSES_MAX = 1024  # more contexts than fit in any GPU's memory
    RELIST_S = 30
    RELIST_BLIND_S = 5  # where the memory in use is unknown

ctypedef struct ProcessList:
    bint is_known
    bint is_unsupported
    int64_t memory
    int64_t due
    uint32_t count
    uint32_t* pids  # room for PROCESSES_MAX


cdef inline bint follow_processes(
    ProcessList* known, Lister lister, void* device, int64_t memory, int64_t now
) noexcept nogil:
    """True if the list has changed."""
    cdef ProcessEntry entries[PROCESSES_MAX]
    cdef uint32_t i, count = PROCESSES_MAX
    cdef bint has_moved = memory != known.memory
    if known.is_unsupported or not (has_moved or now >= known.due or now < known.due - RELIST_S):
        return False
    # The list may lag behind the memory, so look once more.
    known.due = now + (1 if has_moved else RELIST_BLIND_S if memory == INT64_MIN else RELIST_S)
    known.memory = memory
    cdef int code = lister(device, &count, entries)
    known.is_unsupported = is_unsupported(code) and not known.is_known
    if code != SUCCESS or count > PROCESSES_MAX:
        count = 0
    cdef bint has_changed = count != known.count or known.is_known != (code == SUCCESS)
    known.count, known.is_known = count, code == SUCCESS
    for i in range(count):
        has_changed = has_changed or known.pids[i] != entries[i].pid
        known.pids[i] = entries[i].pid
    return has_changed
