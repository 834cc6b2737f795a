/* The memory usage under gVisor, whose status gives only the RSS, mapped files included.
 *
 * Its smaps tells files apart, but takes 25 ms to read once pandas is loaded. So the anonymous
 * pages are counted now and then, and between counts a change in the RSS is taken to be theirs.
 * No trip or failed allocation rests on that estimate. Call these with the ledger locked.
 */
#include "core.h"

#include <fcntl.h>
#include <unistd.h>

#define TIME_OVER_COUNTING 10
#define LARGE_MAPPING_BYTES (4 * MIB)

typedef struct {
    int64_t rss_bytes, mapped_bytes, data_bytes; /* data: the private, writable mappings */
} Sizes;

static Sizes counted_at; /* all 0 until the first count */
static int64_t counted_bytes, next_count_ns;

/* 0 if it cannot be read. */
static int64_t anonymous_bytes(void) {
    static const char name[] = "\nAnonymous:";
    static char chunk[64 * KIB];
    int descriptor = open("/proc/self/smaps", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return 0;
    int64_t total_kib = 0, size_kib = 0;
    size_t matched = 0; /* of the name, which may span two chunks */
    for (ssize_t count; (count = read(descriptor, chunk, sizeof chunk)) > 0;)
        for (const char *at = chunk; at < chunk + count; at++) {
            if (*at == '\n') total_kib += size_kib, size_kib = 0, matched = 1;
            else if (name[matched]) matched = *at == name[matched] ? matched + 1 : 0;
            else if ('0' <= *at && *at <= '9') size_kib = 10 * size_kib + *at - '0';
        }
    close(descriptor);
    return total_kib * KIB;
}

/* `is_decisive` says whether a usage would pass a threshold. `peak_bytes` gets the part of the
   result that is sure enough to be reported as a peak. */
int64_t sandbox_usage_bytes(const char *status, bool (*is_decisive)(int64_t), int64_t *peak_bytes) {
    Sizes now = {field_bytes(status, "\nVmRSS:"), field_bytes(status, "\nVmSize:"),
                 field_bytes(status, "\nVmData:")};
    int64_t rss_change = now.rss_bytes - counted_at.rss_bytes;
    int64_t mapped_change = now.mapped_bytes - counted_at.mapped_bytes;
    int64_t data_change = now.data_bytes - counted_at.data_bytes;
    int64_t estimate_bytes = MAX(counted_bytes + rss_change, 0);
    int64_t started_ns = clock_ns(CLOCK_MONOTONIC);
    *peak_bytes = MIN(estimate_bytes, counted_bytes + MAX(data_change, 0));
    bool has_remapped_files =
        MIN(llabs(mapped_change), llabs(mapped_change - data_change)) >= LARGE_MAPPING_BYTES;
    bool is_due = started_ns >= next_count_ns || has_remapped_files || is_decisive(estimate_bytes);
    if (!is_due || llabs(rss_change) < MIB) return estimate_bytes;
    int64_t found_bytes = anonymous_bytes();
    if (!found_bytes) return *peak_bytes = counted_bytes; /* out of descriptors */
    counted_at = now;
    next_count_ns = started_ns + TIME_OVER_COUNTING * (clock_ns(CLOCK_MONOTONIC) - started_ns);
    return *peak_bytes = counted_bytes = found_bytes;
}

void sandbox_forget_count(void) {
    counted_at = (Sizes){0};
    next_count_ns = 0;
}
