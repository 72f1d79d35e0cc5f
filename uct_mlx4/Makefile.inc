# SPDX-License-Identifier: BSD-3-Clause
component_sources = \
	uct_mlx4/aliases.cpp \
	uct_mlx4/aliases.h \
	uct_mlx4/component.cpp \
	uct_mlx4/component.h \
	uct_mlx4/ignored_settings.cpp \
	uct_mlx4/ignored_settings.h \
	uct_mlx4/operations.cpp \
	uct_mlx4/operations.h \
	uct_mlx4/report/figures.cpp \
	uct_mlx4/report/figures.h \
	uct_mlx4/report/observer.cpp \
	uct_mlx4/report/observer.h \
	uct_mlx4/report/output.cpp \
	uct_mlx4/report/output.h \
	uct_mlx4/report/process_report.cpp \
	uct_mlx4/report/process_report.h \
	uct_mlx4/report/refresher.cpp \
	uct_mlx4/report/refresher.h \
	uct_mlx4/setting_types.cpp \
	uct_mlx4/setting_types.h \
	uct_mlx4/settings.cpp \
	uct_mlx4/settings.h \
	uct_mlx4/shared_domains.cpp \
	uct_mlx4/shared_domains.h \
	uct_mlx4/stock_settings.cpp \
	uct_mlx4/stock_settings.h
