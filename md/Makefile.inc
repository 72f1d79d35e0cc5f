# SPDX-License-Identifier: BSD-3-Clause
md_sources = \
	md/device.cpp \
	md/device.h \
	md/device_events.cpp \
	md/device_events.h \
	md/gid_choice.cpp \
	md/gid_choice.h \
	md/iov.h \
	md/ip_subnet.cpp \
	md/ip_subnet.h \
	md/locality.cpp \
	md/locality.h \
	md/loopback.cpp \
	md/loopback.h \
	md/memory_domain.cpp \
	md/memory_domain.h \
	md/neighbours.cpp \
	md/neighbours.h \
	md/pinning.cpp \
	md/pinning.h \
	md/port.cpp \
	md/port.h \
	md/region_table.h \
	md/remote_key.h \
	md/self_test.cpp \
	md/self_test.h \
	md/settings.cpp \
	md/settings.h \
	md/shared_ports.h
