// SPDX-License-Identifier: BSD-3-Clause
// Looks for an active port of an adapter that the chosen engine drives.
#define _GNU_SOURCE
#include "uct_mlx4/node.h"

#include "uct_mlx4/engine_choice.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define ADAPTERS "/sys/class/infiniband"

enum { most_ports = 2 };

static bool is_mlx4(const char* adapter) {
    char path[PATH_MAX], driver[PATH_MAX] = "";
    snprintf(path, sizeof(path), ADAPTERS "/%s/device/driver", adapter);
    return readlink(path, driver, sizeof(driver) - 1) > 0 &&
           strcmp(basename(driver), "mlx4_core") == 0;
}

static bool is_active(const char* adapter, int port) {
    char path[PATH_MAX], state[32];
    snprintf(path, sizeof(path), ADAPTERS "/%s/ports/%d/state", adapter, port);
    FILE* file = fopen(path, "re");
    if (file == NULL) {
        return false;
    }
    const bool active = fgets(state, sizeof(state), file) && strstr(state, "ACTIVE");
    fclose(file);
    return active;
}

bool node_has_active_port(void) {
    DIR* adapters = opendir(ADAPTERS);
    if (adapters == NULL) {
        return false;
    }
    const bool any_will_do = chosen_engine() != native_engine;
    bool found = false;
    for (const struct dirent* entry; !found && (entry = readdir(adapters)) != NULL;) {
        for (int port = 1; port <= most_ports && !found; ++port) {
            found = (any_will_do || is_mlx4(entry->d_name)) && is_active(entry->d_name, port);
        }
    }
    closedir(adapters);
    return found;
}
