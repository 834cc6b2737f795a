/* The replacements of libc's reads and writes, which a pause would wait for, or cut short. */
#include "spill.h"

#include <pthread.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define LONG_CALL_BYTES ((size_t)(4 * MIB))

/* As in glibc, a thread can be cancelled during the call. */
static long cancellable(long number, int descriptor, const char *data, size_t size_bytes,
                        long offset, bool *was_paused) {
    int type;
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
    long result =
        call_noting_pause(descriptor, (long)data, (long)size_bytes, offset, was_paused, number);
    pthread_setcanceltype(type, NULL);
    return result;
}

/* No signal ends such a call. */
static bool is_long_on_a_file(int descriptor, size_t size_bytes) {
    struct stat status;
    return size_bytes > LONG_CALL_BYTES && !SYS(fstat, descriptor, &status) &&
           S_ISREG(status.st_mode);
}

/* Such as /dev/zero, which gives all that is asked for unless a signal comes. */
static bool is_memory_device(int descriptor) {
    struct stat status;
    return !SYS(fstat, descriptor, &status) && S_ISCHR(status.st_mode) &&
           major(status.st_rdev) == 1;
}

static long read_in_steps(long number, int descriptor, char *data, size_t size_bytes, long offset) {
    size_t step_bytes = is_long_on_a_file(descriptor, size_bytes) ? LONG_CALL_BYTES : size_bytes;
    for (size_t done_bytes = 0;;) {
        bool was_paused = false;
        if (step_bytes > size_bytes - done_bytes) step_bytes = size_bytes - done_bytes;
        long count = cancellable(number, descriptor, data + done_bytes, step_bytes,
                                 offset + (long)done_bytes, &was_paused);
        if (count <= 0) return done_bytes ? (long)done_bytes : with_errno(count);
        done_bytes += (size_t)count;
        bool goes_on = (size_t)count == step_bytes || (was_paused && is_memory_device(descriptor));
        if (!goes_on || done_bytes == size_bytes) return (long)done_bytes;
    }
}

/* One to a file stays one call, as appends from several processes need. One to a pipe is finished
   if a pause has cut it short: `python -u` would drop the rest of what was printed. */
static long write_whole(long number, int descriptor, const char *data, size_t size_bytes,
                        long offset) {
    if (is_long_on_a_file(descriptor, size_bytes))
        return with_errno(call_unpaused(number, descriptor, (long)data, (long)size_bytes, offset));
    for (size_t done_bytes = 0;;) {
        bool was_paused = false;
        long count = cancellable(number, descriptor, data + done_bytes, size_bytes - done_bytes,
                                 offset + (long)done_bytes, &was_paused);
        if (count <= 0) return done_bytes ? (long)done_bytes : with_errno(count);
        done_bytes += (size_t)count;
        if (done_bytes == size_bytes || !was_paused) return (long)done_bytes;
    }
}

static long replaced_read(int descriptor, char *data, size_t size_bytes) {
    return read_in_steps(SYS_read, descriptor, data, size_bytes, 0);
}

static long replaced_pread(int descriptor, char *data, size_t size_bytes, long offset) {
    return read_in_steps(SYS_pread64, descriptor, data, size_bytes, offset);
}

static long replaced_write(int descriptor, const char *data, size_t size_bytes) {
    return write_whole(SYS_write, descriptor, data, size_bytes, 0);
}

static long replaced_pwrite(int descriptor, const char *data, size_t size_bytes, long offset) {
    return write_whole(SYS_pwrite64, descriptor, data, size_bytes, offset);
}

const Redirect file_redirects[] = {
    {"read", replaced_read, false},   {"pread64", replaced_pread, false},
    {"write", replaced_write, false}, {"pwrite64", replaced_pwrite, false},
    {0},
};
