/* What the scan of text shares with its vector code. */
#pragma once

#include "core.h"

/* Text is examined in blocks of 64 bytes, so that a word has one bit for each byte. */
enum { SCAN_BLOCK_BYTES = 64, SCAN_LOOKBEHIND_BYTES = 3 };

/* The lines so far. A line ends at LF, CRLF or CR, and its length leaves the ending out. */
typedef struct {
    int64_t offset;      /* of the next block */
    int64_t line_offset; /* where the line that has not ended starts */
    int64_t ended_count, first_bytes, longest_bytes, longest_index;
    uint64_t follows_return; /* 1 if the byte before the next block is CR */
} Lines;

typedef struct {
    Lines lines;
    unsigned char highest_byte;
    bool has_nul, is_malformed; /* as UTF-8 */
} Tally;

/* Adds whole blocks. The SCAN_LOOKBEHIND_BYTES before `at` are those of the text, or ASCII. */
typedef void Kernel(Tally *tally, const unsigned char *at, const unsigned char *end);

/* lines_avx2.c. NULL if this processor lacks the instructions. */
Kernel *avx2_kernel(void);

/* Adds one block, given which of its bytes are LF and which are CR. */
static inline __attribute__((always_inline)) void add_block(Lines *lines, uint64_t feeds,
                                                            uint64_t returns) {
    uint64_t breaks = feeds | returns;
    uint64_t endings = returns | (feeds & ~(returns << 1 | lines->follows_return));
    /* Once a line as long as a block is known, only a block's first break can end a longer one.
       Whether a block has a break is unpredictable, so the usual path does not branch on it. */
    int64_t first_break = lines->offset + __builtin_ctzll(breaks | (uint64_t)1 << 63);
    if (__builtin_expect(lines->longest_bytes < SCAN_BLOCK_BYTES ||
                             first_break - lines->line_offset > lines->longest_bytes, 0)) {
        int64_t line_offset = lines->line_offset, index = lines->ended_count;
        for (uint64_t left = breaks; left; left &= left - 1) {
            int bit = __builtin_ctzll(left);
            int64_t line_bytes = lines->offset + bit - line_offset;
            if (!index) lines->first_bytes = line_bytes;
            if (line_bytes > lines->longest_bytes) {
                lines->longest_bytes = line_bytes;
                lines->longest_index = index;
            }
            line_offset += line_bytes + 1;
            index += endings >> bit & 1;
        }
    }
    lines->offset += SCAN_BLOCK_BYTES;
    int64_t after_last_break = lines->offset - __builtin_clzll(breaks | 1);
    lines->line_offset = MAX(lines->line_offset, after_last_break & -(int64_t)(breaks != 0));
    lines->ended_count += __builtin_popcountll(endings);
    lines->follows_return = returns >> 63;
}
