/* Ends a tf.data call that is filling a buffer, by failing the next element that it asks for.
 *
 * Every stage of a pipeline gets its input through one virtual function, and passes its errors on.
 * The hook goes in only after a trip, so work that fits never meets it.
 */
#include "core.h"

#define GET_NEXT                                                                                  \
    "_ZN10tensorflow4data19DatasetBaseIterator7GetNextEPNS0_15IteratorContextEPSt6vectorINS_"     \
    "6TensorESaIS5_EEPb"
#define SITE_CAPACITY 2048

/* An absl::Status without a message is one word: its code, shifted, and a low bit that tells it
   from a pointer. Builds differ in that bit, so it is taken from a success. They differ too in
   whether the word comes back in a register or through a hidden first argument. */
#define STATUS_TAG_BIT ((uintptr_t)1)
#define STATUS_RESOURCE_EXHAUSTED ((uintptr_t)8 << 2)

static uintptr_t (*get_next)(void *, void *, void *, void *, void *);
static Site sites[SITE_CAPACITY];
static int site_count;
static atomic_bool is_on;

static uintptr_t failing_get_next(void *first, void *second, void *third, void *fourth,
                                  void *fifth) {
    uintptr_t result = get_next(first, second, third, fourth, fifth);
    uintptr_t *status = result == (uintptr_t)first ? first : &result;
    bool is_success = !(*status & ~STATUS_TAG_BIT);
    if (is_success && is_on && gate_is_stopping_this_thread()) *status |= STATUS_RESOURCE_EXHAUSTED;
    return result;
}

/* The search takes some tens of milliseconds, too long to leave until a trip. */
bool tensorflow_is_known(void) {
#ifdef __x86_64__
    if (!get_next) get_next = library_symbol("*/libtensorflow_framework.so*", GET_NEXT);
    if (get_next && !site_count)
        site_count = find_sites("*/libtensorflow_*", GET_NEXT, sites, SITE_CAPACITY);
#endif
    return site_count > 0;
}

bool hook_tensorflow(bool on) {
    if (on == is_on) return on;
    is_on = on;
    if (on) write_sites(sites, site_count, get_next, failing_get_next);
    else write_sites(sites, site_count, failing_get_next, get_next);
    return on;
}
