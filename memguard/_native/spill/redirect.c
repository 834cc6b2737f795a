/* Has some of libc's functions jump to replacements, for the rest of the process's life.
 *
 * The jump is written over each one's first instruction, as MPI libraries do to see the same calls.
 * Nothing less catches malloc's own calls, and those of libraries that are loaded later.
 */
#include "spill.h"

#include <dlfcn.h>
#include <link.h>

#define STUB_BYTES 16
#define JUMP_REACH_BYTES (120 * MIB) /* of ARM's; that of x86-64 is 2 GiB */
#define TRY_COUNT 200

#ifdef __x86_64__
#define JUMP_BYTES 5
static const unsigned char stub_code[] = {0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc}; /* jmp *2(%rip) */

/* False if it is too far. */
static bool encode_jump(unsigned char *code, Address from, Address to) {
    int32_t distance = (int32_t)(to - from - JUMP_BYTES);
    code[0] = 0xe9;
    memcpy(code + 1, &distance, sizeof distance);
    return distance == to - from - JUMP_BYTES;
}
#else
#define JUMP_BYTES 4
static const uint32_t stub_code[] = {0x58000050, 0xd61f0200}; /* ldr x16, .+8; br x16 */

static bool encode_jump(unsigned char *code, Address from, Address to) {
    uint32_t instruction = 0x14000000 | ((uint32_t)((to - from) / 4) & 0x3ffffff);
    memcpy(code, &instruction, sizeof instruction);
    return MAX(to - from, from - to) < 128 * MIB;
}
#endif

typedef struct {
    const Redirect *redirect;
    Address start, end;
    unsigned char jump[JUMP_BYTES];
} Function;

static Function functions[16];
static int function_count;
static bool are_in;

bool redirects_are_in(void) { return are_in; }

bool redirects_are_intact(void) {
    for (const Function *each = functions; each < functions + function_count; each++)
        if (memcmp((void *)each->start, each->jump, JUMP_BYTES)) return false;
    return true;
}

static bool find(void *libc, const Redirect *redirects, Function *found, int *count) {
    for (; redirects->name; redirects++) {
        Dl_info unused;
        const ElfW(Sym) *symbol = NULL;
        void *start = dlsym(libc, redirects->name);
        if (!start || !dladdr1(start, &unused, (void **)&symbol, RTLD_DL_SYMENT) || !symbol)
            return false;
        Address end = (Address)start + (Address)symbol->st_size;
        found[(*count)++] = (Function){redirects, (Address)start, end, {0}};
    }
    return true;
}

/* A page of code that is no longer the file's has another's hook or breakpoint in it. */
static bool are_pristine(void) {
    static uint64_t entry[MOST_PIECE_PAGES];
    int pagemap = pagemap_open();
    bool is_pristine = true;
    for (const Function *each = functions; each < functions + function_count; each++) {
        Address page = ROUND_DOWN(each->start, page_bytes);
        is_pristine &= pagemap_read(pagemap, page, page + page_bytes, entry) &&
                       (!PAGE_IS_PRESENT(entry[0]) || PAGE_IS_OF_FILE(entry[0]));
    }
    SYS(close, pagemap);
    return is_pristine;
}

/* The replacements may be out of a short jump's reach, so it leads to a long one nearby. */
static bool make_stubs(void) {
    Address page = -ENOMEM, near = ROUND_DOWN(functions[0].start, page_bytes);
    for (int64_t step = 1; is_error(page) && step * MIB / 2 < JUMP_REACH_BYTES; step++) {
        Address wanted = near + (step & 1 ? step : -step) * MIB / 2;
        page =
            SYS(mmap, wanted, page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
        if (!is_error(page) && page != wanted) page = SYS(munmap, page, page_bytes) - ENOMEM;
    }
    if (is_error(page)) return false;
    for (int index = 0; index < function_count; index++) {
        char *stub = (char *)page + index * STUB_BYTES;
        void *after_code = mempcpy(stub, stub_code, sizeof stub_code);
        memcpy(after_code, &functions[index].redirect->replacement, sizeof(void *));
        if (!encode_jump(functions[index].jump, functions[index].start, (Address)stub)) return false;
    }
    __builtin___clear_cache((char *)page, (char *)page + page_bytes);
    return !SYS(mprotect, page, page_bytes, PROT_READ | PROT_EXEC);
}

static bool protect_all(int protection) {
    bool is_done = true;
    for (const Function *each = functions; each < functions + function_count; each++) {
        Address page = ROUND_DOWN(each->start, page_bytes);
        is_done &= !SYS(mprotect, page, each->start + JUMP_BYTES - page, protection);
    }
    return is_done;
}

/* A call that changes mappings and is already under way would go unseen. */
static bool is_any_in_use(void) {
    for (const Function *each = functions; each < functions + function_count; each++) {
        Address end = each->redirect->changes_mappings ? each->end : each->start + JUMP_BYTES;
        if (paused_within(each->start + 1, end)) return true;
    }
    return false;
}

static const char *write_jumps(void) {
    if (!are_pristine()) return "another library or a debugger has changed libc's memory calls";
    const char *refusal = "this system does not let a process change its own code";
    if (!make_stubs()) return refusal;
    are_in = protect_all(PROT_READ | PROT_WRITE | PROT_EXEC);
    for (const Function *each = functions; are_in && each < functions + function_count; each++) {
        memcpy((void *)each->start, each->jump, JUMP_BYTES);
        __builtin___clear_cache((char *)each->start, (char *)each->start + JUMP_BYTES);
    }
    protect_all(PROT_READ | PROT_EXEC);
    return are_in ? NULL : refusal;
}

/* NULL, or why it cannot be done. Call it unlocked: the loader maps memory under its lock. */
const char *redirect_libc(void) {
    if (are_in) return NULL;
    Function found[COUNT_OF(functions)];
    int found_count = 0, pagemap = pagemap_open();
    if (pagemap < 0) return "this system has no /proc/self/pagemap";
    SYS(close, pagemap);
    void *libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
    if (!libc || !dlsym(libc, "gnu_get_libc_version") ||
        !find(libc, memory_redirects, found, &found_count) ||
        !find(libc, file_redirects, found, &found_count))
        return "it needs glibc";
    /* Before glibc 2.34, libpthread has its own reads and writes, and Python calls those. */
    void *libpthread = dlopen("libpthread.so.0", RTLD_LAZY | RTLD_NOLOAD);
    if (!libpthread) dlerror();
    else if (dlsym(libpthread, "write") != dlsym(libc, "write") &&
             !find(libpthread, file_redirects, found, &found_count))
        return "it does not know this version of glibc";
    const char *refusal = "a thread of this process cannot be paused";
    uint64_t signal_mask = lock();
    if (!are_in) memcpy(functions, found, (size_t)(function_count = found_count) * sizeof *found);
    bool is_busy = true;
    for (int turn = 0; !are_in && is_busy && turn < TRY_COUNT; turn++) {
        bool is_paused = pause_threads();
        is_busy = is_paused && is_any_in_use();
        if (is_paused && !is_busy) refusal = write_jumps();
        resume_threads();
        if (is_busy) sleep_ns(MS);
    }
    unlock(signal_mask);
    return are_in ? NULL : refusal;
}
