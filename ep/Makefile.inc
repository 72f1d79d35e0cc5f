# SPDX-License-Identifier: BSD-3-Clause
ep_sources = \
	ep/atomics.h \
	ep/closing.cpp \
	ep/cpu_atomics.cpp \
	ep/credits.h \
	ep/iov.h \
	ep/rc_ep.cpp \
	ep/rc_ep.h \
	ep/reliable_ep.cpp \
	ep/reliable_ep.h \
	ep/send_path.h \
	ep/transfers.h \
	ep/ud/ud_ep.cpp \
	ep/ud/ud_ep.h \
	ep/xrc_connection.cpp \
	ep/xrc_connection.h \
	ep/xrc_ep.cpp \
	ep/xrc_ep.h
