/* One pass over text that counts its lines, finds the longest and checks it as UTF-8. In Python,
   bytes.count alone takes four times as long as `wc -l`. _corpus/summary.py has the same in Python. */
#include "lines.h"

#include <unistd.h>

enum { BUFFER_BYTES = 128 * KIB /* stays in the cache between the read and the scan */ };
enum { PADDING = ' ' };

/* A line's length leaves its ending out. A break is a byte of an ending: an LF or a CR. */
typedef struct {
    Kernel *kernel;
    Tally tally;
    int64_t size_bytes;
    int64_t open_bytes;                   /* after the last break */
    int64_t first_bytes;                  /* before the first break, or -1 while there is none */
    int64_t longest_bytes, longest_index; /* of the lines that have ended */
} Scan;

typedef const unsigned char *Position;

static Position first_break(Position at, Position end, bool has_return) {
    if (!has_return) return memchr(at, '\n', (size_t)(end - at));
    while (at < end && *at != '\n' && *at != '\r') at++;
    return at < end ? at : NULL;
}

static Position last_break(Position at, Position end, bool has_return) {
    Position feed = memrchr(at, '\n', (size_t)(end - at)), from = feed ? feed : at;
    Position later_return = has_return ? memrchr(from, '\r', (size_t)(end - from)) : NULL;
    return later_return ? later_return : feed;
}

/* Of the bytes from `at` to just before `end`. */
static int64_t count_endings(Kernel *kernel, Position at, Position end) {
    Tally tally = {0};
    Position rest = end - (end - at) % SCAN_BLOCK_BYTES;
    kernel(&tally, at, rest);
    for (; rest < end; rest++)
        tally.ending_count += *rest == '\r' || (*rest == '\n' && rest[-1] != '\r');
    return tally.ending_count;
}

/* Measures the lines that end in this buffer. Returns the end of one that is the longest so far. */
static Position measure_lines(Scan *scan, Position at, Position end) {
    bool has_return = scan->tally.has_return;
    Position longest_end = NULL;
    while (true) {
        /* Only a longer line matters, so skip to the last break within that length, if any. */
        int64_t reach_bytes = scan->open_bytes ? 0 : MIN(scan->longest_bytes + 1, end - at);
        Position found = scan->first_bytes < 0 ? NULL : last_break(at, at + reach_bytes, has_return);
        if (!found) {
            if (!(found = first_break(at, end, has_return))) break;
            int64_t line_bytes = scan->open_bytes + (found - at);
            if (scan->first_bytes < 0) scan->first_bytes = line_bytes;
            if (line_bytes > scan->longest_bytes) {
                scan->longest_bytes = line_bytes;
                longest_end = found;
            }
            scan->open_bytes = 0;
        }
        at = found + 1;
    }
    scan->open_bytes += end - at;
    return longest_end;
}

/* The buffer is padded to whole blocks. */
static void add_buffer(Scan *scan, Position buffer, int64_t size_bytes, int64_t padding_bytes) {
    int64_t ended_before = scan->tally.ending_count;
    scan->kernel(&scan->tally, buffer, buffer + size_bytes + padding_bytes);
    scan->size_bytes += size_bytes;
    if (scan->tally.ending_count == ended_before && buffer[0] != '\n') {
        scan->open_bytes += size_bytes;
        return;
    }
    Position longest_end = measure_lines(scan, buffer, buffer + size_bytes);
    if (longest_end)
        scan->longest_index = ended_before + count_endings(scan->kernel, buffer, longest_end);
}

/* Text to scan: `left_bytes` of memory at `bytes`, or else of a file from `offset`. */
typedef struct {
    const unsigned char *bytes;
    int descriptor;
    int64_t offset, left_bytes;
} Input;

/* Fills the buffer unless the text ends first. Returns the bytes read, or -1 and sets errno. */
static int64_t fill(Input *input, unsigned char *buffer) {
    int64_t wanted_bytes = MIN(input->left_bytes, BUFFER_BYTES), read_bytes = 0;
    if (input->bytes) memcpy(buffer, input->bytes + input->offset, read_bytes = wanted_bytes);
    while (read_bytes < wanted_bytes) {
        ssize_t count = pread(input->descriptor, buffer + read_bytes, wanted_bytes - read_bytes,
                              input->offset + read_bytes);
        if (count < 0 && errno != EINTR) return -1;
        if (!count) break;
        read_bytes += MAX(count, 0);
    }
    input->offset += read_bytes;
    input->left_bytes -= read_bytes;
    return read_bytes;
}

/* Returns false, and sets errno, if a read fails. `buffer` has a spare block before it. */
static bool add_input(Scan *scan, Input input, unsigned char *buffer) {
    unsigned char *lookbehind = buffer - SCAN_LOOKBEHIND_BYTES;
    int64_t read_bytes;
    memset(lookbehind, PADDING, SCAN_LOOKBEHIND_BYTES);
    while ((read_bytes = fill(&input, buffer)) == BUFFER_BYTES) {
        add_buffer(scan, buffer, BUFFER_BYTES, 0);
        memcpy(lookbehind, lookbehind + BUFFER_BYTES, SCAN_LOOKBEHIND_BYTES);
    }
    if (read_bytes < 0) return false;
    /* Padding of at least one byte shows a last character that is cut short. */
    int64_t padding_bytes = SCAN_BLOCK_BYTES - read_bytes % SCAN_BLOCK_BYTES;
    memset(buffer + read_bytes, PADDING, padding_bytes);
    add_buffer(scan, buffer, read_bytes, padding_bytes);
    return true;
}

static PyObject *summary_of(Input input, bool is_portable) {
    Kernel *fastest = is_portable ? NULL : avx2_kernel();
    Scan scan = {.kernel = fastest ? fastest : tally_portably, .first_bytes = -1};
    unsigned char *memory = aligned_alloc(SCAN_BLOCK_BYTES, SCAN_BLOCK_BYTES + BUFFER_BYTES);
    if (!memory) return PyErr_NoMemory();
    bool is_read;
    Py_BEGIN_ALLOW_THREADS
    is_read = add_input(&scan, input, memory + SCAN_BLOCK_BYTES);
    Py_END_ALLOW_THREADS
    if (!is_read) PyErr_SetFromErrno(PyExc_OSError);
    free(memory);
    if (!is_read) return NULL;
    Tally tally = scan.tally;
    return Py_BuildValue("LLLLLLiNN", (long long)scan.size_bytes, (long long)tally.ending_count,
                         (long long)(scan.first_bytes < 0 ? scan.size_bytes : scan.first_bytes),
                         (long long)scan.open_bytes, (long long)scan.longest_bytes,
                         (long long)scan.longest_index,
                         tally.highest_byte < 0x80 ? 0 : tally.highest_byte,
                         PyBool_FromLong(!tally.is_malformed), PyBool_FromLong(tally.has_nul));
}

PyObject *summarize_bytes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const unsigned char *bytes;
    Py_ssize_t size_bytes;
    int is_portable = false;
    if (!PyArg_ParseTuple(arguments, "y#|p", &bytes, &size_bytes, &is_portable)) return NULL;
    return summary_of((Input){.bytes = bytes, .left_bytes = size_bytes}, is_portable);
}

PyObject *summarize_range(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int descriptor;
    long long offset, size_bytes;
    if (!PyArg_ParseTuple(arguments, "iLL", &descriptor, &offset, &size_bytes)) return NULL;
    return summary_of((Input){NULL, descriptor, offset, MAX(size_bytes, 0)}, false);
}
