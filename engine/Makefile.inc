# SPDX-License-Identifier: BSD-3-Clause
# What the two engines share, and each one's own: see engine.h.
engine_sources = \
	engine/adapter.h \
	engine/await.h \
	engine/barrier.h \
	engine/compiler.h \
	engine/copy.h \
	engine/endian.h \
	engine/engine.h \
	engine/error.cpp \
	engine/error.h \
	engine/objects.cpp \
	engine/objects.h \
	engine/owner_table.h \
	engine/qp.cpp \
	engine/qp.h \
	engine/request.h \
	engine/syndrome.cpp \
	engine/syndrome.h
native_engine_sources = \
	engine/native/adapter.cpp \
	engine/native/blueflame.cpp \
	engine/native/blueflame.h \
	engine/native/completion.h \
	engine/native/cq.cpp \
	engine/native/cq.h \
	engine/native/cqe.h \
	engine/native/describe.cpp \
	engine/native/describe.h \
	engine/native/hidden.cpp \
	engine/native/hidden.h \
	engine/native/path_cache.cpp \
	engine/native/path_cache.h \
	engine/native/qp_layout.h \
	engine/native/receive_wq.cpp \
	engine/native/receive_wq.h \
	engine/native/request_parts.h \
	engine/native/request_queue.cpp \
	engine/native/request_queue.h \
	engine/native/request_writer.h \
	engine/native/segments.h \
	engine/native/send_wq.cpp \
	engine/native/send_wq.h \
	engine/native/srq.cpp \
	engine/native/srq.h \
	engine/native/wqe.h
verbs_engine_sources = \
	engine/verbs/absent.h \
	engine/verbs/adapter.cpp \
	engine/verbs/completion.cpp \
	engine/verbs/completion.h \
	engine/verbs/cq.cpp \
	engine/verbs/cq.h \
	engine/verbs/path_cache.cpp \
	engine/verbs/path_cache.h \
	engine/verbs/receive_queues.cpp \
	engine/verbs/receive_queues.h \
	engine/verbs/request_queue.cpp \
	engine/verbs/request_queue.h \
	engine/verbs/request_writer.h

# Requests that no transport posts. They are not in the module.
check_LTLIBRARIES += libengine_general.la
libengine_general_la_SOURCES = \
	engine/native/general/completion_routes.h \
	engine/native/general/request_poster.cpp \
	engine/native/general/request_poster.h
libengine_general_la_LIBADD = libengine.la
