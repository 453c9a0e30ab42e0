"""Runs a command if this process exits with a status other than 0.

Python tells `atexit` nothing of the status. glibc tells its own handlers, but by then the
interpreter has gone, so what is left to do takes a process of its own.
"""

from libc.signal cimport SIGKILL
from libc.stdlib cimport calloc
from libc.string cimport strdup
from posix.signal cimport kill
from posix.types cimport pid_t
from posix.unistd cimport getpid, usleep
from posix.wait cimport WNOHANG, waitpid

cdef extern from * nogil:
    """
    #include <spawn.h>
    extern char **environ;
    extern int on_exit(void (*)(int, void *), void *) __attribute__((weak));
    static int call_at_exit(void (*handler)(int, void *), void *argument) {
        return on_exit ? on_exit(handler, argument) : -1;
    }
    """
    char **environ
    int call_at_exit(void (*)(int, void *) noexcept nogil, void *)
    int posix_spawn(pid_t *, const char *, void *, void *, char **, char **)

ctypedef struct Command:
    pid_t owner
    int seconds
    char **words


cdef void _run(int status, void *argument) noexcept nogil:
    cdef Command *command = <Command *>argument
    cdef pid_t child
    cdef int _
    if status & 0xFF == 0 or getpid() != command.owner:
        return
    if posix_spawn(&child, command.words[0], NULL, NULL, command.words, environ):
        return
    for _ in range(100 * command.seconds):
        if waitpid(child, NULL, WNOHANG):
            return
        usleep(10_000)
    kill(child, SIGKILL)


def run_at_failure(list words, int seconds):
    cdef Command *command = <Command *>calloc(1, sizeof(Command) + (len(words) + 1) * sizeof(char *))
    if command == NULL:
        raise MemoryError
    command[0] = Command(getpid(), seconds, <char **>(command + 1))
    for place, word in enumerate(words):
        command.words[place] = strdup(<bytes?>word)
    call_at_exit(_run, command)
