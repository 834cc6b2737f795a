/* The scan's inner loops for any processor. The compiler turns them into the vector instructions
   that all of its target's processors have, such as SSE2 or NEON. */
#include "lines.h"

typedef unsigned char Lanes __attribute__((vector_size(16), aligned(1), may_alias));
enum { LANE_COUNT = sizeof(Lanes) };

static inline Lanes load(const unsigned char *at) { return *(const Lanes *)at; }

static inline int sum_of(Lanes lanes) {
    int sum = 0;
    for (int lane = 0; lane < LANE_COUNT; lane++) sum += lanes[lane];
    return sum;
}

/* Checks each byte against the three before it. */
static void add_characters(Tally *tally, const unsigned char *at, const unsigned char *end) {
    Lanes faults = {0}, highest = {0};
    for (; at < end; at += LANE_COUNT) {
        Lanes bytes = load(at), before = load(at - 1), is_higher = (Lanes)(bytes > highest);
        Lanes is_due = (Lanes)((before >= 0xC0) | (load(at - 2) >= 0xE0) | (load(at - 3) >= 0xF0));
        faults |= is_due ^ (Lanes)((bytes & 0xC0) == 0x80);
        /* Overlong forms, surrogates, and what lies past U+10FFFF. */
        faults |= (Lanes)(((bytes & 0xFE) == 0xC0) | (bytes > 0xF4) |
                          ((before == 0xE0) & (bytes < 0xA0)) | ((before == 0xED) & (bytes > 0x9F)) |
                          ((before == 0xF0) & (bytes < 0x90)) | ((before == 0xF4) & (bytes > 0x8F)));
        highest = (bytes & is_higher) | (highest & ~is_higher);
    }
    tally->is_malformed |= sum_of(faults) != 0;
    for (int lane = 0; lane < LANE_COUNT; lane++)
        tally->highest_byte = MAX(tally->highest_byte, highest[lane]);
}

/* A CRLF counts at its CR. A comparison gives -1 in each lane where it holds. */
static void add_run(Tally *tally, const unsigned char *start, const unsigned char *end) {
    Lanes endings = {0}, returns = {0}, nuls = {0};
    Lanes bits = (Lanes){start[-1]}; /* a character may be cut short just before the run */
    for (const unsigned char *at = start; at < end; at += LANE_COUNT) {
        Lanes bytes = load(at), is_return = (Lanes)(bytes == '\r');
        endings -= is_return | (Lanes)((bytes == '\n') & (load(at - 1) != '\r'));
        returns |= is_return;
        nuls |= (Lanes)(bytes == 0);
        bits |= bytes;
    }
    tally->ending_count += sum_of(endings);
    tally->has_return |= sum_of(returns) != 0;
    tally->has_nul |= sum_of(nuls) != 0;
    if (sum_of(bits & 0x80)) add_characters(tally, start, end);
}

void tally_portably(Tally *tally, const unsigned char *at, const unsigned char *end) {
    for (; at < end; at += MIN(end - at, SCAN_RUN_BYTES))
        add_run(tally, at, at + MIN(end - at, SCAN_RUN_BYTES));
}
