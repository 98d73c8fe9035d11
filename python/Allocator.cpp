//===- Allocator.cpp - One heap with the rest of the process --------------===//

// `_loader.py` makes this module and its libraries look for each symbol among
// themselves first. They would thus find the C library's allocator, while the
// C library itself uses a preloaded one, and each would free the other's
// blocks. These definitions come first, and defer to the process's.

#include <cstddef>
#include <dlfcn.h>

static void *findInProcess(const char *name) {
  return dlsym(dlopen(nullptr, RTLD_NOW), name);
}

#define FORWARD(Result, name, parameters, arguments)                           \
  extern "C" [[gnu::visibility("default")]] Result name parameters noexcept {  \
    static auto *const function =                                              \
        reinterpret_cast<decltype(name) *>(findInProcess(#name));              \
    return function arguments;                                                 \
  }

// NOLINTBEGIN(readability-identifier-naming)
FORWARD(void *, malloc, (size_t size), (size))
FORWARD(void *, calloc, (size_t count, size_t size), (count, size))
FORWARD(void *, realloc, (void *block, size_t size), (block, size))
FORWARD(void, free, (void *block), (block))
FORWARD(void *, aligned_alloc, (size_t align, size_t size), (align, size))
FORWARD(void *, memalign, (size_t align, size_t size), (align, size))
FORWARD(int, posix_memalign, (void **block, size_t align, size_t size),
        (block, align, size))
FORWARD(size_t, malloc_usable_size, (void *block), (block))
// NOLINTEND(readability-identifier-naming)
