/* What the scan of text shares with its vector code. */
#pragma once

#include "core.h"

/* A kernel takes whole blocks, in a run that is short enough to stay in the first cache for a
   second look, and for a count in each byte of a vector not to wrap. */
enum { SCAN_BLOCK_BYTES = 64, SCAN_RUN_BYTES = 63 * SCAN_BLOCK_BYTES, SCAN_LOOKBEHIND_BYTES = 3 };

typedef struct {
    int64_t ending_count; /* LF, CRLF or CR */
    unsigned char highest_byte;
    bool has_return, has_nul, is_malformed; /* as UTF-8 */
} Tally;

/* Adds whole blocks. The SCAN_LOOKBEHIND_BYTES before `at` are those of the text, or padding. */
typedef void Kernel(Tally *tally, const unsigned char *at, const unsigned char *end);

/* lines_portable.c */
Kernel tally_portably;

/* lines_avx2.c. NULL if this processor lacks the instructions. */
Kernel *avx2_kernel(void);
