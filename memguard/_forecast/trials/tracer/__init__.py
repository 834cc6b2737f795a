"""A parent for a trial that keeps it from changing anything outside, by rewriting its system calls.

The trial gets a private view of the files, and is ended if it would reach a process or a server
that it did not start.

A seccomp filter stops each call that names a path, an address or a process, and ptrace lets this
process change the arguments or answer in the kernel's place. Unlike namespaces, that needs no root,
and shows what was tried. Unlike a preloaded library, it needs no compiler, and holds for static
programs, raw system calls and a cleared environment. If the tracer dies, so does the trial.

It guards against what ordinary builds do, and is no sandbox for hostile code. It runs in a bare
Python, so it imports only the standard library and its own modules.
"""
