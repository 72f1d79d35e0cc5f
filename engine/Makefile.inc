# SPDX-License-Identifier: BSD-3-Clause
engine_sources = \
	engine/barrier.h \
	engine/blueflame.cpp \
	engine/blueflame.h \
	engine/compiler.h \
	engine/completion.h \
	engine/cq.cpp \
	engine/cq.h \
	engine/cqe.h \
	engine/describe.cpp \
	engine/describe.h \
	engine/endian.h \
	engine/error.cpp \
	engine/error.h \
	engine/hidden.cpp \
	engine/hidden.h \
	engine/owner_table.h \
	engine/path_cache.cpp \
	engine/path_cache.h \
	engine/qp.cpp \
	engine/qp.h \
	engine/receive_wq.cpp \
	engine/receive_wq.h \
	engine/request.h \
	engine/request_queue.cpp \
	engine/request_queue.h \
	engine/request_writer.h \
	engine/segments.h \
	engine/send_wq.cpp \
	engine/send_wq.h \
	engine/srq.cpp \
	engine/srq.h \
	engine/verbs.h \
	engine/wqe.h

# Requests that no transport posts. They are not in the module.
check_LTLIBRARIES += libengine_general.la
libengine_general_la_SOURCES = engine/general/request_poster.cpp engine/general/request_poster.h
libengine_general_la_LIBADD = libengine.la
