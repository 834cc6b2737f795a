"""A parent for a trial that gives it a private view of the files, by rewriting its system calls.

A seccomp filter stops each call that names a path, and ptrace lets this process change the path or
answer in the kernel's place. Unlike an overlay mount, that needs neither root nor a user namespace.
Unlike a preloaded library, it needs no compiler, and holds for static programs, raw system calls
and a cleared environment. If the tracer dies, so does all that it traces.

It guards against a build's ordinary writes, and is no sandbox for hostile code. It runs in a bare
Python, so it imports only the standard library and its own modules.
"""
