# SPDX-License-Identifier: BSD-3-Clause
ep_sources = \
	ep/iov.h \
	ep/rc/rc_ep.cpp \
	ep/rc/rc_ep.h \
	ep/reliable/atomics.h \
	ep/reliable/cpu_atomic_client.h \
	ep/reliable/gate.h \
	ep/reliable/life_cycle.h \
	ep/reliable/messages.h \
	ep/reliable/order.h \
	ep/reliable/payloads.h \
	ep/reliable/reliable_ep.cpp \
	ep/reliable/reliable_ep.h \
	ep/reliable/send_path.h \
	ep/reliable/transfers.h \
	ep/ud/ud_ep.cpp \
	ep/ud/ud_ep.h \
	ep/xrc/replay.h \
	ep/xrc/xrc_ep.cpp \
	ep/xrc/xrc_ep.h
