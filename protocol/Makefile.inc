# SPDX-License-Identifier: BSD-3-Clause
protocol_sources = \
	protocol/channel/handshake.h \
	protocol/channel/link_table.h \
	protocol/channel/reorder_buffer.h \
	protocol/channel/resend_timer.h \
	protocol/channel/send_window.h \
	protocol/channel/wire.h
