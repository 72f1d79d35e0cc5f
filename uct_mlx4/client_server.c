// SPDX-License-Identifier: BSD-3-Clause
// Has a client and a server make their first contact over stock transports.
//
// rdmacm carries 54 bytes of a client's request, and supplies the port's address itself, in stock's
// format. Our addresses must hold the port's too, and do not fit. Once the two are connected, UCP
// exchanges full addresses and chooses again, among all transports.
#include "uct_mlx4/libucp.h"
#include "uct_mlx4/symbols.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { bits_per_word = 64 };

static bool is_ours(const char* name, size_t length) {
    static const char suffix[] = "_mlx4";
    const size_t suffix_length = sizeof(suffix) - 1;
    return length > suffix_length &&
           strncmp(name + length - suffix_length, suffix, suffix_length) == 0;
}

// `names` has the transport of each set bit in order, with spaces between. Returns how many are not
// ours, and with `clear` clears the bits of those that are.
static unsigned count_stock(const char* names, uint64_t* bitmap, bool clear) {
    unsigned stock = 0;
    for (unsigned bit = 0; *(names += strspn(names, " ")) != '\0'; ++bit) {
        const uint64_t mask = UINT64_C(1) << bit % bits_per_word;
        if ((bitmap[bit / bits_per_word] & mask) == 0) {
            continue;
        }
        const size_t length = strcspn(names, " ");
        if (!is_ours(names, length)) {
            ++stock;
        } else if (clear) {
            bitmap[bit / bits_per_word] &= ~mask;
        }
        names += length;
    }
    return stock;
}

// Takes the place of the function by which UCP lists the transports for a first contact: those of
// the device that the connection manager's route leaves by. Up to UCX 1.10 it has no third argument
// and returns the bitmap; later it returns nothing.
EXPORTED uint64_t ucp_context_dev_tl_bitmap(void* context, const char* device, uint64_t* bitmap) {
    const struct libucp ucp = libucp_of(CALLER);
    __typeof__(ucp_context_dev_tl_bitmap)* real = ucp.ucp_context_dev_tl_bitmap;
    const char* (*describe)(void*, const uint64_t*, char*, size_t) = ucp.ucp_tl_bitmap_str;
    const uint64_t result = real(context, device, bitmap);
    if (ucp.transports != NULL && describe != NULL) {
        char names[1024] = "";
        describe(context, bitmap, names, sizeof(names));
        if (count_stock(names, bitmap, false) > 0) {
            count_stock(names, bitmap, true);
        }
    }
    return result;
}
