/* One pass over a chunk of text. Python's bytes.count alone takes four times as long as `wc -l`. */
#include "core.h"

typedef unsigned char Lanes __attribute__((vector_size(16), aligned(1), may_alias));
enum { LANE_COUNT = sizeof(Lanes), MOST_ROUNDS = 255 /* before a lane's count could wrap */ };

typedef struct {
    Py_ssize_t newline_count;
    bool has_return, has_nul, is_ascii;
} Tally;

static Tally tally(const unsigned char *at, const unsigned char *end) {
    Tally sum = {0};
    Lanes returns = {0}, nuls = {0}, bits = {0};
    while (end - at >= LANE_COUNT) {
        Lanes counts = {0};
        const unsigned char *stop = at + MIN((end - at) / LANE_COUNT, MOST_ROUNDS) * LANE_COUNT;
        for (; at < stop; at += LANE_COUNT) {
            Lanes bytes = *(const Lanes *)at;
            counts -= (Lanes)(bytes == '\n');
            returns |= (Lanes)(bytes == '\r');
            nuls |= (Lanes)(bytes == 0);
            bits |= bytes;
        }
        for (int lane = 0; lane < LANE_COUNT; lane++) sum.newline_count += counts[lane];
    }
    for (; at < end; at++) {
        sum.newline_count += *at == '\n';
        returns[0] |= *at == '\r';
        nuls[0] |= *at == 0;
        bits[0] |= *at;
    }
    sum.is_ascii = true;
    for (int lane = 0; lane < LANE_COUNT; lane++) {
        sum.has_return |= returns[lane] != 0;
        sum.has_nul |= nuls[lane] != 0;
        sum.is_ascii &= bits[lane] < 0x80;
    }
    return sum;
}

/* The highest lead byte, or -1 if the bytes are not UTF-8. */
static int highest_lead(const unsigned char *at, const unsigned char *end) {
    int highest = 0;
    while (at < end) {
        uint64_t words[4];
        if (end - at >= (Py_ssize_t)sizeof words) {
            memcpy(words, at, sizeof words);
            if (!((words[0] | words[1] | words[2] | words[3]) & 0x8080808080808080)) {
                at += sizeof words;
                continue;
            }
        }
        for (const unsigned char *stop = at + MIN(end - at, (Py_ssize_t)sizeof words); at < stop;) {
            int lead = *at++, count = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
            if (lead < 0x80) continue;
            if (lead < 0xC2 || lead > 0xF4 || end - at < count) return -1;
            if (*at < (lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80)) return -1;
            if (*at > (lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF)) return -1;
            for (; count; count--)
                if ((*at++ & 0xC0) != 0x80) return -1;
            highest = MAX(highest, lead);
        }
    }
    return highest;
}

PyObject *summarize_chunk(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const unsigned char *start;
    Py_ssize_t size, longest, longest_at = -1;
    if (!PyArg_ParseTuple(arguments, "y#n", &start, &size, &longest)) return NULL;
    const unsigned char *end = start + size, *newline = memchr(start, '\n', (size_t)size);
    /* Only a longer line matters, so look that far ahead, and back from there. */
    while (newline && end - newline > MAX(longest, 0) + 1) {
        const unsigned char *line = newline + 1;
        if ((newline = memrchr(line, '\n', (size_t)(longest + 1)))) continue;
        if (!(newline = memchr(line, '\n', (size_t)(end - line)))) break;
        longest = newline - line;
        longest_at = line - start;
    }
    Tally sum = tally(start, end);
    return Py_BuildValue("nNNinn", sum.newline_count, PyBool_FromLong(sum.has_return),
                         PyBool_FromLong(sum.has_nul), sum.is_ascii ? 0 : highest_lead(start, end),
                         longest, longest_at);
}
