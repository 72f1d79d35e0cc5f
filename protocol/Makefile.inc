# SPDX-License-Identifier: BSD-3-Clause
protocol_sources = \
	protocol/channel/handshake.h \
	protocol/channel/link_table.h \
	protocol/channel/reorder_buffer.h \
	protocol/channel/resend_timer.h \
	protocol/channel/send_window.h \
	protocol/channel/wire.h \
	protocol/control.h \
	protocol/credit_balance.h \
	protocol/eager_ring.cpp \
	protocol/eager_ring.h \
	protocol/port_address.cpp \
	protocol/port_address.h \
	protocol/rc_credits.h \
	protocol/ring_policy.h \
	protocol/wire.cpp \
	protocol/wire.h \
	protocol/xrc_credits.cpp \
	protocol/xrc_credits.h \
	protocol/xrc_join.h
