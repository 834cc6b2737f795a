/* What the spill library offers to the C core and, through ctypes, to _spill/library.py. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SPILL_UNLIMITED ((int64_t)1 << 61)

/* In the order of Failure in _spill/library.py. */
typedef enum {
    SPILL_WORKS,
    SPILL_DISK_FULL,
    SPILL_DISK_ERROR,
    SPILL_THRASHING,
    SPILL_UNMOVABLE,
    SPILL_UNPAUSABLE,
    SPILL_PINNED,
    SPILL_TOO_MANY_MAPPINGS,
    SPILL_CALLS_UNSEEN,
} SpillFailure;

/* What some processes may keep in RAM together. */
typedef struct SpillBudget SpillBudget;

typedef struct {
    int64_t cached_bytes;    /* of the spill files, in the page cache */
    int64_t disk_bytes;      /* that the files take up */
    int64_t disk_only_bytes; /* the part of that which is not in the processes' memory as well */
    int64_t peak_disk_bytes, peak_need_bytes;   /* since they were last taken */
    int64_t written_bytes, read_bytes, lost_ns; /* since the budget was made */
    int64_t failure, error;
} SpillTotals;

/* `folders` has one on each line, and the first that will do is used. NULL on failure. */
SpillBudget *memguard_spill_new(const char *folders);
void memguard_spill_free(SpillBudget *budget); /* only if this process has not joined it */
int memguard_spill_descriptor(const SpillBudget *budget);

/* The budget of this process and its descendants, made on first use. `folders` may be NULL. */
SpillBudget *memguard_spill_own(const char *folders);

/* Keep this process within the budget from now on. Returns NULL, or why that cannot be done. */
const char *memguard_spill_join(SpillBudget *budget);

/* Spill above the threshold. While anything is on disk, also a little above the system's limit.
   `outside_bytes` is the memory usage of processes that count, and have not joined. */
void memguard_spill_set(SpillBudget *budget, int64_t threshold_bytes, int64_t limit_bytes,
                        int64_t outside_bytes);

/* A second threshold, for a block that did not ask to spill. `others_bytes` is the memory usage of
   this process's descendants, which counts as long as none of them has joined. */
void memguard_spill_set_cap(SpillBudget *budget, int64_t threshold_bytes, int64_t limit_bytes,
                            int64_t others_bytes);

/* Say how much of a process's memory usage is counted for others. False if it has not joined. */
bool memguard_spill_discount(SpillBudget *budget, int pid, int64_t discount_bytes);

void memguard_spill_read(SpillBudget *budget, SpillTotals *totals, bool takes_peaks);
void memguard_spill_clear_failure(SpillBudget *budget); /* forget its failure */

/* This process's part of `disk_only_bytes`. It is quick, and falls as soon as memory is freed. */
int64_t memguard_spill_disk_only_bytes(void);

/* NULL, or why spill files cannot go there. */
const char *memguard_spill_check_folder(const char *folder);

/* How much more the disk can take. */
int64_t memguard_spill_free_disk_bytes(const SpillBudget *budget);

/* The mapping around this address is of an allocator that is known to use libc's calls. */
void memguard_spill_vouch_for(void *address);

/* On the main thread: let Python collect all its garbage again, if little is still on disk. */
void memguard_spill_review_gc(void);
