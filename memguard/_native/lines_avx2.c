/* The scan's inner loops in AVX2. They are compiled for it whatever the flags, and used only where
   the processor has it. */
#include "lines.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
#define ALL(byte) _mm256_set1_epi8((char)(byte))

enum { LANE_COUNT = sizeof(__m256i), RUN_BYTES = 4096 /* stays in the cache for a second look */ };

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

AVX2 static inline uint64_t places_of(char byte, __m256i low, __m256i high) {
    return (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(low, ALL(byte))) |
           (uint64_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(high, ALL(byte))) << LANE_COUNT;
}

AVX2 static void add_blocks(Tally *tally, const unsigned char *at, const unsigned char *end) {
    Lines lines = tally->lines;
    __m256i highest = ALL(tally->highest_byte), lowest = ALL(0xFF);
    while (at < end) {
        const unsigned char *run = at, *run_end = at + MIN(end - at, RUN_BYTES);
        __m256i run_highest = ALL(run[-1]); /* a character may be cut short just before the run */
        for (; at < run_end; at += SCAN_BLOCK_BYTES) {
            __m256i low = load(at), high = load(at + LANE_COUNT);
            add_block(&lines, places_of('\n', low, high), places_of('\r', low, high));
            run_highest = _mm256_max_epu8(run_highest, _mm256_max_epu8(low, high));
            lowest = _mm256_min_epu8(lowest, _mm256_min_epu8(low, high));
        }
        if (_mm256_movemask_epi8(run_highest)) tally->is_malformed |= is_malformed(run, run_end);
        highest = _mm256_max_epu8(highest, run_highest);
    }
    unsigned char lanes[LANE_COUNT];
    _mm256_storeu_si256((__m256i *)lanes, highest);
    for (int lane = 0; lane < LANE_COUNT; lane++)
        tally->highest_byte = MAX(tally->highest_byte, lanes[lane]);
    tally->has_nul |= places_of(0, lowest, lowest) != 0;
    tally->lines = lines;
}

Kernel *avx2_kernel(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") ? add_blocks : NULL;
}
#else
Kernel *avx2_kernel(void) { return NULL; }
#endif
