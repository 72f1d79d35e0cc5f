# SPDX-License-Identifier: BSD-3-Clause
check_PROGRAMS += tests/abi/abi_test
tests_abi_abi_test_SOURCES = \
	tests/abi/async_test.cpp \
	tests/abi/component_test.cpp \
	tests/abi/library_test.cpp \
	tests/abi/toy_transport.h
tests_abi_abi_test_LDADD = libplugin.la $(GTEST_LIBS)
