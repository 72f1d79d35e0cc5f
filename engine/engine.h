// SPDX-License-Identifier: BSD-3-Clause
// The engine that this binary is built with. Code above engine/ includes this, and never asks
// which.
//
// Each engine defines the same classes, and the functions of adapter.h:
//
//   native/   writes ConnectX-3's WQEs and reads its CQEs
//   verbs/    calls ibv_post_send() and ibv_poll_cq(), on any device
//
// The choice is made at compile time, so that the native data path pays nothing for it.
#pragma once

#include "engine/adapter.h"
#include "engine/copy.h"

#ifdef MLX4_VERBS_ENGINE
#include "engine/verbs/path_cache.h"
#include "engine/verbs/receive_queues.h"
#include "engine/verbs/request_queue.h"
#else
#include "engine/native/describe.h"
#include "engine/native/path_cache.h"
#include "engine/native/request_queue.h"
#include "engine/native/srq.h"
#endif
