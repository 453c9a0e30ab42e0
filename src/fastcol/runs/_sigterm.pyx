"""Puts off the death that SIGTERM brings, for a few seconds at most.

A handler in Python would not do. It never runs while the program hangs in a collective, and
frameworks would find it and call it from their own.
"""

from libc.signal cimport SIG_DFL, SIGTERM
from posix.signal cimport SA_RESTART, kill, sigaction, sigaction_t, sigemptyset
from posix.types cimport pid_t
from posix.unistd cimport getpid, sleep

cdef extern from "<semaphore.h>" nogil:
    ctypedef struct sem_t:
        pass
    int sem_init(sem_t *, int, unsigned)
    int sem_post(sem_t *)
    int sem_wait(sem_t *)

cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned long pthread_t
    int pthread_create(pthread_t *, void *, void *(*)(void *) noexcept nogil, void *)

cdef sem_t _arrived
cdef pid_t _owner = 0


cdef void _handle(void (*handler)(int) noexcept nogil) noexcept nogil:
    cdef sigaction_t action
    action.sa_handler = handler
    action.sa_flags = SA_RESTART
    sigemptyset(&action.sa_mask)
    sigaction(SIGTERM, &action, NULL)


cdef void _end() noexcept nogil:
    _handle(SIG_DFL)
    kill(getpid(), SIGTERM)


cdef void _caught(int number) noexcept nogil:
    if getpid() == _owner:
        sem_post(&_arrived)
    else:  # a fork has no thread that waits
        _end()


cdef void *_end_later(void *seconds) noexcept nogil:
    cdef unsigned left = <size_t>seconds
    while left:
        left = sleep(left)
    _end()
    return NULL


def is_free():
    """Whether SIGTERM would now end this process, with no thread to wait for it."""
    cdef sigaction_t action
    sigaction(SIGTERM, NULL, &action)
    # The first process of a container does not die of it.
    return getpid() not in (1, _owner) and action.sa_handler in (SIG_DFL, _caught)


def prepare():
    sem_init(&_arrived, 0, 0)


def catch():
    """After `prepare`, once a thread is on its way to `wait`."""
    global _owner
    _owner = getpid()
    _handle(_caught)


def wait(size_t seconds):
    """Returns at SIGTERM. The process ends `seconds` later, whoever holds the GIL."""
    cdef pthread_t thread
    with nogil:
        while sem_wait(&_arrived):
            pass
        if pthread_create(&thread, NULL, _end_later, <void *>seconds):
            _end()


def end():
    _end()
