/* Finds and rewrites the pointers through which one loaded library calls a function. */
#include "core.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    const char *library, *symbol;
    Site *sites;
    int count, capacity;
    char path[4096];
} Search;

static uintptr_t page_of(uintptr_t address) {
    return address & ~((uintptr_t)sysconf(_SC_PAGESIZE) - 1);
}

/* A path matches itself too, whatever characters it holds. */
static bool is_named(const struct dl_phdr_info *object, const char *pattern) {
    return !strcmp(pattern, object->dlpi_name) || !fnmatch(pattern, object->dlpi_name, 0);
}

/* The loader protects whole pages only, so the tail of the range stays writable. */
static bool is_protected(const struct dl_phdr_info *object, void **address) {
    for (int index = 0; index < object->dlpi_phnum; index++) {
        const ElfW(Phdr) *header = &object->dlpi_phdr[index];
        uintptr_t start = object->dlpi_addr + header->p_vaddr;
        if (header->p_type == PT_GNU_RELRO && (uintptr_t)address >= page_of(start) &&
            (uintptr_t)address < page_of(start + header->p_memsz))
            return true;
    }
    return false;
}

static uintptr_t dynamic_value(const struct dl_phdr_info *object, ElfW(Sxword) tag) {
    for (int index = 0; index < object->dlpi_phnum; index++) {
        if (object->dlpi_phdr[index].p_type != PT_DYNAMIC) continue;
        const ElfW(Dyn) *entry = (void *)(object->dlpi_addr + object->dlpi_phdr[index].p_vaddr);
        for (; entry->d_tag != DT_NULL; entry++)
            if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
}

/* glibc adds the load address to these entries, and musl does not. */
static const void *dynamic_table(const struct dl_phdr_info *object, ElfW(Sxword) tag) {
    uintptr_t value = dynamic_value(object, tag);
    return (void *)(value && value < object->dlpi_addr ? value + object->dlpi_addr : value);
}

static void search_table(const struct dl_phdr_info *object, Search *search, ElfW(Sxword) table_tag,
                         ElfW(Sxword) size_tag) {
    const Elf64_Rela *entries = dynamic_table(object, table_tag);
    const Elf64_Sym *symbols = dynamic_table(object, DT_SYMTAB);
    const char *names = dynamic_table(object, DT_STRTAB);
    if (sizeof(void *) != 8 || !entries || !symbols || !names) return;
    size_t count = dynamic_value(object, size_tag) / sizeof *entries;
    for (size_t index = 0; index < count && search->count < search->capacity; index++) {
        size_t symbol = ELF64_R_SYM(entries[index].r_info);
        if (!symbol || entries[index].r_addend) continue;
        if (strcmp(names + symbols[symbol].st_name, search->symbol) != 0) continue;
        void **address = (void **)(object->dlpi_addr + entries[index].r_offset);
        search->sites[search->count++] = (Site){address, is_protected(object, address)};
    }
}

static int search_object(struct dl_phdr_info *object, size_t Py_UNUSED(size), void *search) {
    if (is_named(object, ((Search *)search)->library)) {
        search_table(object, search, DT_JMPREL, DT_PLTRELSZ);
        search_table(object, search, DT_RELA, DT_RELASZ);
    }
    return 0;
}

/* Where the libraries that match `library` hold the address of `symbol`. */
int find_sites(const char *library, const char *symbol, Site *sites, int capacity) {
    Search search = {.library = library, .symbol = symbol, .sites = sites, .capacity = capacity};
    dl_iterate_phdr(search_object, &search);
    return search.count;
}

static int note_protection(struct dl_phdr_info *object, size_t Py_UNUSED(size), void *data) {
    Site *site = data;
    return site->is_read_only = is_protected(object, site->address);
}

Site site_at(void **address) {
    Site site = {address, false};
    dl_iterate_phdr(note_protection, &site);
    return site;
}

static int note_path(struct dl_phdr_info *object, size_t Py_UNUSED(size), void *data) {
    Search *search = data;
    if (!is_named(object, search->library)) return 0;
    snprintf(search->path, sizeof search->path, "%s", object->dlpi_name);
    return 1;
}

/* A symbol of a library that is loaded already, or NULL. */
void *library_symbol(const char *library, const char *symbol) {
    Search search = {.library = library};
    if (!dl_iterate_phdr(note_path, &search)) return NULL;
    void *handle = dlopen(search.path, RTLD_NOLOAD | RTLD_LAZY);
    void *address = handle ? dlsym(handle, symbol) : NULL;
    if (handle) dlclose(handle);
    return address;
}

/* Write `value` to each site that holds `expected`. False if a page cannot be made writable. */
bool write_sites(const Site *sites, int count, void *expected, void *value) {
    for (const Site *site = sites; site < sites + count; site++) {
        if (*site->address != expected) continue;
        void *page = (void *)page_of((uintptr_t)site->address);
        if (site->is_read_only && mprotect(page, 1, PROT_READ | PROT_WRITE)) return false;
        __atomic_store_n(site->address, value, __ATOMIC_SEQ_CST);
        if (site->is_read_only) mprotect(page, 1, PROT_READ);
    }
    return true;
}

/* Put `hook` in front of whatever the site calls now, which may be a profiler's own hook. */
bool site_hook(Site site, void *hook, void **next) {
    if (!site.address) return false;
    if (*site.address == hook) return true;
    *next = *site.address;
    return write_sites(&site, 1, *next, hook);
}

/* False if another hook has been put in front of ours, which must then stay. */
bool site_unhook(Site site, void *hook, void *next) {
    return site.address && *site.address == hook && write_sites(&site, 1, hook, next);
}
