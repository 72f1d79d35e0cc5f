// SPDX-License-Identifier: BSD-3-Clause
// Reads the off switch, and carries it to other hosts.
#include "uct_mlx4/off_switch.h"

#include "uct_mlx4/typed_word.h"

#include <stdlib.h>

// Every mpirun of Open MPI passes on, over ssh too, the variables that begin with OMPI_.
#define FORWARDED "OMPI_" OFF_SWITCH

const char* off_switch_value(void) {
    const char* own = getenv(OFF_SWITCH);
    return own ? own : getenv(FORWARDED);
}

void forward_off_switch(void) {
    const char* value = getenv(OFF_SWITCH);
    if (value != NULL) {
        setenv(FORWARDED, value, 1);
    }
}

enum off_switch read_off_switch(void) {
    static const char* const yes[] = {"y", "yes", "on", "true", "1", NULL};
    static const char* const no[] = {"n", "no", "off", "false", "0", "", NULL};
    const char* value = off_switch_value();
    if (value == NULL || is_one_of(value, no)) {
        return transports_enabled;
    }
    return is_one_of(value, yes) ? transports_disabled : off_switch_unreadable;
}
