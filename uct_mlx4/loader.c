// SPDX-License-Identifier: BSD-3-Clause
// The functions by which the loader learns that UCX is starting.
//
// The loader is preloaded into every process of every user, so it is plain C, depends on no UCX,
// and opens nothing until UCX starts. For a UCX that does not get the transports (decision.h),
// each interposed function only forwards. UCX 1.22 can also load it from UCX_PLUGIN_PATH.
#include "uct_mlx4/decision.h"
#include "uct_mlx4/libucp.h"
#include "uct_mlx4/symbols.h"

#include <stddef.h>
#include <string.h>

// UCX's ucs_status_t, and the two values that are made here.
typedef int8_t ucx_status;
enum { status_ok = 0, status_no_element = -12 };

// UCX calls this in a library that it found on UCX_PLUGIN_PATH. If another installation's loader
// is preloaded, that one serves.
EXPORTED ucx_status ucs_module_global_init(void) {
    const void* preloaded = definition_in(NULL, "uct_query_components");
    const char* library = library_of(preloaded);
    if (strstr(library, "libuct_mlx4") == NULL || library == library_of(transports_of)) {
        // The caller is libucs, which does not link libuct.
        const void* usual = definition_in(LIBUCT, LIBUCT_MARK);
        transports_of(usual ? usual : definition_for(CALLER, LIBUCT_MARK));
    }
    return status_ok;
}

// Every user of UCT asks for the components first, and libucp does so for each context.
EXPORTED ucx_status uct_query_components(void* components, unsigned* count) {
    __typeof__(uct_query_components)* real = definition_for(CALLER, "uct_query_components");
    if (real == NULL) {
        return status_no_element;
    }
    const struct transports* transports = look_up_libucp(CALLER).transports;
    const ucx_status status = real(components, count);
    if (transports != NULL && status == status_ok) {
        transports->after_query_components();
    }
    return status;
}

struct ucp_init_call {
    ucx_status (*real)(unsigned major, unsigned minor, const void* params, void* config,
                       void* context);
    unsigned major, minor;
    const void* params;
    void* config;
    void* context;
};

static int call_ucp_init(void* argument) {
    const struct ucp_init_call* call = argument;
    return call->real(call->major, call->minor, call->params, call->config, call->context);
}

// Takes the place of the function behind ucp_init(), so that UCX_TLS's aliases include our names.
EXPORTED ucx_status ucp_init_version(unsigned major, unsigned minor, const void* params,
                                     void* config, void* context) {
    struct ucp_init_call call = {
        definition_for(CALLER, "ucp_init_version"), major, minor, params, config, context};
    if (call.real == NULL) {
        return status_no_element;
    }
    const struct transports* transports = transports_of(definition_for(call.real, LIBUCT_MARK));
    if (transports == NULL) {
        return call.real(major, minor, params, config, context);
    }
    if (config != NULL) {
        return (ucx_status)transports->with_aliases(config, call_ucp_init, &call);
    }
    ucx_status (*read_config)(const char*, const char*, void**) =
        definition_for(call.real, "ucp_config_read");
    void (*release_config)(void*) = definition_for(call.real, "ucp_config_release");
    ucx_status status = read_config(NULL, NULL, &call.config);
    if (status == status_ok) {
        status = (ucx_status)transports->with_aliases(call.config, call_ucp_init, &call);
        release_config(call.config);
    }
    return status;
}
