/* The scan's inner loops in AVX2. They are compiled for it whatever the flags, and used only where
   the processor has it. */
#include "lines.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))
#define ALL(byte) _mm256_set1_epi8((char)(byte))

enum { LANE_COUNT = sizeof(__m256i) };

/* UTF-8 is checked as in Keiser and Lemire, "Validating UTF-8 in less than one instruction per
   byte". Each bit is one way in which two bytes in a row can be wrong. Three tables say which of
   the ways each nibble allows, and the pair is wrong in a way that all three allow. */
enum {
    CUT_SHORT = 1 << 0,     /* a lead byte, then no continuation byte */
    STRAY = 1 << 1,         /* ASCII, then a continuation byte */
    OVERLONG_2 = 1 << 2,    /* C0 or C1 */
    OVERLONG_3 = 1 << 3,    /* E0, then 80 to 9F */
    SURROGATE = 1 << 4,     /* ED, then A0 to BF */
    WRONG_BEFORE_8X = 1 << 5, /* F0 (overlong) or F5 to FF (too large), then 80 to 8F */
    TOO_LARGE = 1 << 6,     /* F4 to FF, then 90 to BF */
    CONTINUED = 1 << 7,     /* two continuation bytes: right only inside a longer character */
    ANY_LOW = CUT_SHORT | STRAY | CONTINUED,
    ANY_CONTINUATION = STRAY | OVERLONG_2 | CONTINUED,
    PAST_F4 = ANY_LOW | WRONG_BEFORE_8X | TOO_LARGE,
};
static const unsigned char BY_FIRST_HIGH[16] = {
    [0x0 ... 0x7] = STRAY,
    [0x8 ... 0xB] = CONTINUED,
    [0xC] = CUT_SHORT | OVERLONG_2,
    [0xD] = CUT_SHORT,
    [0xE] = CUT_SHORT | OVERLONG_3 | SURROGATE,
    [0xF] = CUT_SHORT | WRONG_BEFORE_8X | TOO_LARGE,
};
static const unsigned char BY_FIRST_LOW[16] = {
    [0x0] = ANY_LOW | OVERLONG_2 | OVERLONG_3 | WRONG_BEFORE_8X,
    [0x1] = ANY_LOW | OVERLONG_2,
    [0x2 ... 0x3] = ANY_LOW,
    [0x4] = ANY_LOW | TOO_LARGE,
    [0x5 ... 0xC] = PAST_F4,
    [0xD] = PAST_F4 | SURROGATE,
    [0xE ... 0xF] = PAST_F4,
};
static const unsigned char BY_SECOND_HIGH[16] = {
    [0x0 ... 0x7] = CUT_SHORT,
    [0x8] = ANY_CONTINUATION | OVERLONG_3 | WRONG_BEFORE_8X,
    [0x9] = ANY_CONTINUATION | OVERLONG_3 | TOO_LARGE,
    [0xA ... 0xB] = ANY_CONTINUATION | SURROGATE | TOO_LARGE,
    [0xC ... 0xF] = CUT_SHORT,
};

AVX2 static inline __m256i load(const unsigned char *at) {
    return _mm256_loadu_si256((const __m256i *)at);
}

/* By the low nibble of each byte. */
AVX2 static inline __m256i look_up(const unsigned char table[16], __m256i bytes) {
    __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
    return _mm256_shuffle_epi8(twice, bytes & ALL(0x0F));
}

AVX2 static bool is_malformed(const unsigned char *at, const unsigned char *end) {
    __m256i faults = ALL(0);
#pragma GCC unroll 2
    for (; at < end; at += LANE_COUNT) {
        __m256i first = load(at - 1);
        __m256i ways = look_up(BY_FIRST_HIGH, _mm256_srli_epi16(first, 4)) &
                       look_up(BY_FIRST_LOW, first) &
                       look_up(BY_SECOND_HIGH, _mm256_srli_epi16(load(at), 4));
        /* The top bit is set where a character's third or fourth byte is due. */
        __m256i is_due = _mm256_subs_epu8(load(at - 2), ALL(0xE0 - 0x80)) |
                         _mm256_subs_epu8(load(at - 3), ALL(0xF0 - 0x80));
        faults |= ways ^ (is_due & ALL(CONTINUED));
    }
    return !_mm256_testz_si256(faults, faults);
}

AVX2 static inline __m256i equal(__m256i bytes, char byte) {
    return _mm256_cmpeq_epi8(bytes, ALL(byte)); /* -1 in each lane where it is */
}

AVX2 static inline int64_t sum_of(__m256i counts) {
    __m256i sums = _mm256_sad_epu8(counts, ALL(0));
    return sums[0] + sums[1] + sums[2] + sums[3];
}

/* A CRLF counts at its CR. */
AVX2 static __m256i count_endings(const unsigned char *at, const unsigned char *end) {
    __m256i counts = ALL(0);
    for (; at < end; at += LANE_COUNT) {
        __m256i lone_feeds = equal(load(at), '\n') & ~equal(load(at - 1), '\r');
        counts = _mm256_sub_epi8(counts, lone_feeds | equal(load(at), '\r'));
    }
    return counts;
}

/* Each run gets one quick look, and a closer one only for a CR or for what is not ASCII. */
AVX2 static void tally_in_avx2(Tally *tally, const unsigned char *at, const unsigned char *end) {
    __m256i highest = ALL(tally->highest_byte), lowest = ALL(0xFF);
    while (at < end) {
        const unsigned char *run = at, *run_end = at + MIN(end - at, SCAN_RUN_BYTES);
        /* A character or a CRLF may begin just before the run. */
        __m256i run_highest = ALL(run[-1]), returns = equal(run_highest, '\r'), feeds = ALL(0);
#pragma GCC unroll 2
        for (; at < run_end; at += LANE_COUNT) {
            __m256i bytes = load(at);
            feeds = _mm256_sub_epi8(feeds, equal(bytes, '\n'));
            returns |= equal(bytes, '\r');
            run_highest = _mm256_max_epu8(run_highest, bytes);
            lowest = _mm256_min_epu8(lowest, bytes);
        }
        bool has_return = _mm256_movemask_epi8(returns);
        tally->has_return |= has_return;
        tally->ending_count += sum_of(has_return ? count_endings(run, run_end) : feeds);
        if (_mm256_movemask_epi8(run_highest)) tally->is_malformed |= is_malformed(run, run_end);
        highest = _mm256_max_epu8(highest, run_highest);
    }
    unsigned char lanes[LANE_COUNT];
    _mm256_storeu_si256((__m256i *)lanes, highest);
    for (int lane = 0; lane < LANE_COUNT; lane++)
        tally->highest_byte = MAX(tally->highest_byte, lanes[lane]);
    tally->has_nul |= _mm256_movemask_epi8(equal(lowest, 0)) != 0;
}

Kernel *avx2_kernel(void) { return __builtin_cpu_supports("avx2") ? tally_in_avx2 : NULL; }
#else
Kernel *avx2_kernel(void) { return NULL; }
#endif
