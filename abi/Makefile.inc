# SPDX-License-Identifier: BSD-3-Clause
abi_sources = \
	abi/async.h \
	abi/completion.h \
	abi/component.h \
	abi/config.h \
	abi/guard.h \
	abi/iface.h \
	abi/iface_ops.h \
	abi/library.h \
	abi/md.h \
	abi/raw_async.h \
	abi/raw_ib.h \
	abi/raw_iface.h \
	abi/raw_md.h \
	abi/raw_ucp.h \
	abi/rcache.h \
	abi/slot.h \
	abi/stock_ib.h \
	abi/topo.h \
	abi/ucp.h \
	abi/ucp_config.h \
	abi/ucx.h \
	abi/async.cpp \
	abi/component.cpp \
	abi/config.cpp \
	abi/guard.cpp \
	abi/iface.cpp \
	abi/iface_ops.cpp \
	abi/library.cpp \
	abi/md.cpp \
	abi/rcache.cpp \
	abi/stock_ib.cpp \
	abi/topo.cpp \
	abi/ucp.cpp \
	abi/ucp_config.cpp
