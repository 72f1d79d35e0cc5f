// SPDX-License-Identifier: BSD-3-Clause
// Reads the choice of engine.
#include "uct_mlx4/engine_choice.h"

#include "uct_mlx4/typed_word.h"

#include <stdlib.h>

enum engine_choice chosen_engine(void) {
    static const char* const native[] = {"native", "", NULL};
    static const char* const verbs[] = {"verbs", NULL};
    const char* value = getenv(ENGINE_VARIABLE);
    if (value == NULL || is_one_of(value, native)) {
        return native_engine;
    }
    return is_one_of(value, verbs) ? verbs_engine : engine_unreadable;
}
