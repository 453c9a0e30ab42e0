from libc.stdint cimport int64_t

# AGGREGATE of interface.py
cdef packed struct Aggregate:
    double seconds
    double total
    double low
    double high
    double last
    int64_t last_time
    int64_t prorated
