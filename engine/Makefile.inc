# SPDX-License-Identifier: BSD-3-Clause
engine_sources = \
	engine/barrier.h \
	engine/blueflame.cpp \
	engine/blueflame.h \
	engine/compiler.h \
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
	engine/qp.cpp \
	engine/qp.h \
	engine/receive_ring.cpp \
	engine/receive_ring.h \
	engine/request_poster.cpp \
	engine/request_poster.h \
	engine/segments.h \
	engine/send_ring.cpp \
	engine/send_ring.h \
	engine/srq.cpp \
	engine/srq.h \
	engine/verbs.h \
	engine/wqe.h
