/* One pass over text that counts its lines, finds the longest and checks it as UTF-8. In Python,
   bytes.count alone takes four times as long as `wc -l`. _corpus/summary.py has the same in Python. */
#include "lines.h"

#include <unistd.h>

enum { BUFFER_BYTES = 128 * KIB /* stays in the cache between the read and the scan */ };

/* The compiler turns these into whatever vector instructions every processor of its target has. */
typedef unsigned char Lanes __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint64_t Words __attribute__((vector_size(16)));
enum { LANE_COUNT = sizeof(Lanes) };

static inline Lanes load(const unsigned char *at) { return *(const Lanes *)at; }

/* One bit for each lane that a comparison has set. The product adds up a word's eight bytes. */
static inline uint64_t bits_of(Lanes matches) {
    Words bits = (Words)(matches & (Lanes){1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128});
    return bits[0] * 0x0101010101010101 >> 56 | bits[1] * 0x0101010101010101 >> 56 << 8;
}

/* The lanes at which the text stops being UTF-8, going by the three bytes before each. */
static inline Lanes faults_at(const unsigned char *at) {
    Lanes bytes = load(at), before = load(at - 1);
    Lanes is_due = (Lanes)((before >= 0xC0) | (load(at - 2) >= 0xE0) | (load(at - 3) >= 0xF0));
    return (is_due ^ (Lanes)((bytes & 0xC0) == 0x80)) |
           (Lanes)(((bytes & 0xFE) == 0xC0) | (bytes > 0xF4) |
                   ((before == 0xE0) & (bytes < 0xA0)) | ((before == 0xED) & (bytes > 0x9F)) |
                   ((before == 0xF0) & (bytes < 0x90)) | ((before == 0xF4) & (bytes > 0x8F)));
}

static void add_blocks(Tally *tally, const unsigned char *at, const unsigned char *end) {
    Lines lines = tally->lines;
    Lanes highest = {0}, nuls = {0}, faults = {0};
    for (; at < end; at += SCAN_BLOCK_BYTES) {
        uint64_t feeds = 0, returns = 0;
        Lanes any = load(at - 1); /* a character may be cut short just before the block */
#pragma GCC unroll 4
        for (int lane = 0; lane < SCAN_BLOCK_BYTES; lane += LANE_COUNT) {
            Lanes bytes = load(at + lane), is_higher = (Lanes)(bytes > highest);
            feeds |= bits_of((Lanes)(bytes == '\n')) << lane;
            returns |= bits_of((Lanes)(bytes == '\r')) << lane;
            highest = (bytes & is_higher) | (highest & ~is_higher);
            nuls |= (Lanes)(bytes == 0);
            any |= bytes;
        }
        add_block(&lines, feeds, returns);
        if (bits_of((Lanes)(any >= 0x80)))
            for (int lane = 0; lane < SCAN_BLOCK_BYTES; lane += LANE_COUNT)
                faults |= faults_at(at + lane);
    }
    for (int lane = 0; lane < LANE_COUNT; lane++)
        tally->highest_byte = MAX(tally->highest_byte, highest[lane]);
    tally->has_nul |= bits_of(nuls) != 0;
    tally->is_malformed |= bits_of(faults) != 0;
    tally->lines = lines;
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

/* Returns the text's size, or -1 and sets errno. `buffer` has a spare block before it. */
static int64_t tally_input(Input input, Kernel *kernel, unsigned char *buffer, Tally *tally) {
    int64_t size_bytes = 0, read_bytes;
    memset(buffer - SCAN_LOOKBEHIND_BYTES, 1, SCAN_LOOKBEHIND_BYTES);
    while ((read_bytes = fill(&input, buffer)) == BUFFER_BYTES) {
        kernel(tally, buffer, buffer + BUFFER_BYTES);
        memcpy(buffer - SCAN_LOOKBEHIND_BYTES, buffer + BUFFER_BYTES - SCAN_LOOKBEHIND_BYTES,
               SCAN_LOOKBEHIND_BYTES);
        size_bytes += read_bytes;
    }
    if (read_bytes < 0) return -1;
    /* Padding of at least one byte shows a last character that is cut short. The byte 1 is ASCII,
       and neither a NUL nor the end of a line. */
    int64_t padding_bytes = SCAN_BLOCK_BYTES - read_bytes % SCAN_BLOCK_BYTES;
    memset(buffer + read_bytes, 1, padding_bytes);
    kernel(tally, buffer, buffer + read_bytes + padding_bytes);
    return size_bytes + read_bytes;
}

static PyObject *summary_of(Input input, bool is_portable) {
    Kernel *kernel = !is_portable && avx2_kernel() ? avx2_kernel() : add_blocks;
    unsigned char *memory = aligned_alloc(SCAN_BLOCK_BYTES, SCAN_BLOCK_BYTES + BUFFER_BYTES);
    if (!memory) return PyErr_NoMemory();
    Tally tally = {0};
    int64_t size_bytes;
    Py_BEGIN_ALLOW_THREADS
    size_bytes = tally_input(input, kernel, memory + SCAN_BLOCK_BYTES, &tally);
    Py_END_ALLOW_THREADS
    if (size_bytes < 0) PyErr_SetFromErrno(PyExc_OSError);
    free(memory);
    if (size_bytes < 0) return NULL;
    Lines lines = tally.lines;
    long long last_bytes = size_bytes - lines.line_offset;
    int highest = tally.highest_byte;
    return Py_BuildValue("LLLLLLiNN", (long long)size_bytes, (long long)lines.ended_count,
                         lines.ended_count ? (long long)lines.first_bytes : last_bytes, last_bytes,
                         (long long)lines.longest_bytes, (long long)lines.longest_index,
                         highest >= 0x80 ? highest : 0, PyBool_FromLong(!tally.is_malformed),
                         PyBool_FromLong(tally.has_nul));
}

PyObject *summarize_bytes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const unsigned char *bytes;
    Py_ssize_t size_bytes;
    int is_portable = false;
    if (!PyArg_ParseTuple(arguments, "y#|p", &bytes, &size_bytes, &is_portable)) return NULL;
    return summary_of((Input){.bytes = bytes, .left_bytes = size_bytes}, is_portable);
}

PyObject *summarize_stretch(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int descriptor;
    long long offset, size_bytes;
    if (!PyArg_ParseTuple(arguments, "iLL", &descriptor, &offset, &size_bytes)) return NULL;
    return summary_of((Input){NULL, descriptor, offset, MAX(size_bytes, 0)}, false);
}
