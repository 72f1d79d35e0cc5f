# SPDX-License-Identifier: BSD-3-Clause
ep_sources = \
	ep/ep_state.cpp \
	ep/ep_state.h \
	ep/gate.h \
	ep/pending_queue.h \
	ep/rc/own_qp.cpp \
	ep/rc/own_qp.h \
	ep/reliable/atomics.h \
	ep/reliable/channel_path.h \
	ep/reliable/connected_ep.cpp \
	ep/reliable/connected_ep.h \
	ep/reliable/messages.h \
	ep/reliable/qp_path.h \
	ep/reliable/reliable_ep.cpp \
	ep/reliable/reliable_ep.h \
	ep/reliable/ring_path.h \
	ep/reliable/send_path.h \
	ep/reliable/transfers.h \
	ep/ud/ud_ep.cpp \
	ep/ud/ud_ep.h \
	ep/xrc/joining.cpp \
	ep/xrc/replay.cpp \
	ep/xrc/shared_qp.cpp \
	ep/xrc/shared_qp.h
