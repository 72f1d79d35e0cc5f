# SPDX-License-Identifier: BSD-3-Clause
# mlx4sim: the command, the library that it preloads, the core that both contain, and the small
# library for the programs of a guest.
#
# The library enters every process of a run, whatever that was built with. So it carries its own
# C++ runtime, exports only its hooks, and is never instrumented. Libtool can do none of this.

sim_card_sources = \
	sim/card/bus.h \
	sim/card/bytes.h \
	sim/card/checksum.cpp \
	sim/card/checksum.h \
	sim/card/commands.cpp \
	sim/card/commands.h \
	sim/card/completion.cpp \
	sim/card/completion.h \
	sim/card/cqe_layout.h \
	sim/card/datagram.cpp \
	sim/card/datagram.h \
	sim/card/dma.cpp \
	sim/card/dma.h \
	sim/card/ethernet.cpp \
	sim/card/jitter.h \
	sim/card/keys.cpp \
	sim/card/keys.h \
	sim/card/mthca/completion.cpp \
	sim/card/mthca/completion.h \
	sim/card/mthca/link.h \
	sim/card/mthca/receive.cpp \
	sim/card/mthca/receive.h \
	sim/card/mthca/send_ring.cpp \
	sim/card/mthca/send_ring.h \
	sim/card/mthca/uar.cpp \
	sim/card/mthca/uar.h \
	sim/card/receive.cpp \
	sim/card/receive.h \
	sim/card/requester.cpp \
	sim/card/requester.h \
	sim/card/responder.cpp \
	sim/card/responder.h \
	sim/card/scheduler.cpp \
	sim/card/scheduler.h \
	sim/card/send_ring.cpp \
	sim/card/send_ring.h \
	sim/card/timing.cpp \
	sim/card/timing.h \
	sim/card/uar.cpp \
	sim/card/uar.h \
	sim/card/wqe.cpp \
	sim/card/wqe.h \
	sim/fabric/contexts.h \
	sim/fabric/counters.h \
	sim/fabric/fabric.cpp \
	sim/fabric/fabric.h \
	sim/fabric/load.h \
	sim/fabric/network.cpp \
	sim/fabric/network.h \
	sim/fabric/objects.h \
	sim/fabric/os.h \
	sim/fabric/parse.cpp \
	sim/fabric/parse.h \
	sim/fabric/prices.h \
	sim/fabric/report.cpp \
	sim/fabric/report.h \
	sim/fabric/settings.cpp \
	sim/fabric/settings.h \
	sim/fabric/table.h \
	sim/fabric/text.h

sim_kernel_sources = \
	sim/control/front_end.h \
	sim/control/inject.cpp \
	sim/control/inject.h \
	sim/control/requests.cpp \
	sim/control/requests.h \
	sim/control/signals.h \
	sim/kernel/channels.cpp \
	sim/kernel/channels.h \
	sim/kernel/command.h \
	sim/kernel/cq.cpp \
	sim/kernel/device.cpp \
	sim/kernel/limits.h \
	sim/kernel/memory.cpp \
	sim/kernel/mthca.cpp \
	sim/kernel/mthca.h \
	sim/kernel/objects.h \
	sim/kernel/pinning.cpp \
	sim/kernel/polling.cpp \
	sim/kernel/polling.h \
	sim/kernel/process_bus.cpp \
	sim/kernel/process_bus.h \
	sim/kernel/processes.cpp \
	sim/kernel/qp.cpp \
	sim/kernel/qp_attributes.cpp \
	sim/kernel/resources.h \
	sim/kernel/srq.cpp \
	sim/kernel/stale_pages.cpp \
	sim/kernel/stale_pages.h \
	sim/kernel/stand_in.cpp \
	sim/kernel/stand_in.h \
	sim/kernel/steering.cpp \
	sim/kernel/sysfs.cpp \
	sim/kernel/sysfs.h \
	sim/kernel/transitions.cpp \
	sim/kernel/transitions.h \
	sim/kernel/uverbs.cpp \
	sim/kernel/uverbs.h

sim_preload_sources = \
	sim/control/api.cpp \
	sim/preload/control.cpp \
	sim/preload/device_file.cpp \
	sim/preload/device_file.h \
	sim/preload/event_file.cpp \
	sim/preload/hook.h \
	sim/preload/host.cpp \
	sim/preload/paths.cpp \
	sim/preload/placement.cpp \
	sim/preload/placement.h \
	sim/preload/traps.cpp \
	sim/preload/traps.h \
	sim/preload/x86_store.cpp \
	sim/preload/x86_store.h

sim_cli_sources = \
	sim/cli/main.cpp \
	sim/cli/process.h \
	sim/cli/run.cpp \
	sim/cli/run.h \
	sim/cli/setup.cpp \
	sim/cli/setup.h \
	sim/cli/stats.cpp \
	sim/cli/stats.h \
	sim/cli/supervisor.cpp \
	sim/cli/supervisor.h \
	sim/cli/vm.cpp \
	sim/vm/agent.cpp \
	sim/vm/boot_files.cpp \
	sim/vm/boot_files.h \
	sim/vm/control_client.cpp \
	sim/vm/descriptor.h \
	sim/vm/guest_job.cpp \
	sim/vm/guest_link.h \
	sim/vm/kernel_log.cpp \
	sim/vm/kernel_log.h \
	sim/vm/machine.cpp \
	sim/vm/machine.h \
	sim/vm/proxy.cpp \
	sim/vm/proxy.h \
	sim/vm/qemu.cpp \
	sim/vm/qemu.h \
	sim/vm/soft_roce.cpp \
	sim/vm/soft_roce.h

sim_pci_sources = \
	sim/pci/config_space.cpp \
	sim/pci/config_space.h \
	sim/pci/event_queues.cpp \
	sim/pci/event_queues.h \
	sim/pci/firmware.cpp \
	sim/pci/firmware.h \
	sim/pci/function.cpp \
	sim/pci/function.h \
	sim/pci/host_memory.cpp \
	sim/pci/host_memory.h \
	sim/pci/key_commands.cpp \
	sim/pci/management.cpp \
	sim/pci/multicast_commands.cpp \
	sim/pci/pci_bus.cpp \
	sim/pci/pci_bus.h \
	sim/pci/qp_commands.cpp \
	sim/pci/queue_commands.cpp \
	sim/pci/start_up.cpp

sim_guest_sources = \
	sim/control/api.cpp \
	sim/vm/control_client.cpp \
	sim/vm/guest_library.cpp

# A few units, so that the headers are not parsed for every source.
sim_units = sim_card_unit.cpp sim_kernel_unit.cpp sim_preload_unit.cpp sim_cli_unit.cpp \
	sim_pci_unit.cpp sim_guest_unit.cpp
$(sim_units): Makefile
	$(AM_V_GEN)sources='$($(@:_unit.cpp=_sources))'; $(write_unit)
CLEANFILES += $(sim_units)
EXTRA_DIST += $(sim_card_sources) $(sim_kernel_sources) $(sim_preload_sources) \
	$(sim_cli_sources) $(sim_pci_sources) $(sim_guest_sources)

SIM_CXXFLAGS = $(AM_CXXFLAGS) -fPIC
SIM_LINK = $(CXX) $(SIM_CXXFLAGS) $(CXXFLAGS) $(LDFLAGS) -fno-sanitize=all -o $@
SIM_LINK_LIBRARY = $(SIM_LINK) -shared -static-libstdc++ -static-libgcc -Wl,-soname,$@ \
	-Wl,--exclude-libs,ALL -Wl,--gc-sections -Wl,-z,now -Wl,-z,defs
libsimcore_a-%.o libmlx4sim_so-%.o libmlx4sim_guest_so-%.o mlx4sim-%.o: \
	override CXXFLAGS += -fno-sanitize=all

libsimcore_a_CXXFLAGS = $(SIM_CXXFLAGS)
nodist_libsimcore_a_SOURCES = sim_card_unit.cpp sim_kernel_unit.cpp

libmlx4sim_so_CXXFLAGS = $(SIM_CXXFLAGS)
libmlx4sim_so_LINK = $(SIM_LINK_LIBRARY) -Wl,--version-script=$(srcdir)/sim/preload/versions.map
libmlx4sim_so_LDADD = libsimcore.a -ldl
nodist_libmlx4sim_so_SOURCES = sim_preload_unit.cpp
libmlx4sim_guest_so_CXXFLAGS = $(SIM_CXXFLAGS)
libmlx4sim_guest_so_LINK = $(SIM_LINK_LIBRARY)
nodist_libmlx4sim_guest_so_SOURCES = sim_guest_unit.cpp

SIM_PATHS = -DMLX4SIM_BINDIR='"$(bindir)"' -DMLX4SIM_LIBDIR='"$(libdir)"'
TIDY_CPPFLAGS += $(SIM_PATHS)

mlx4sim_CPPFLAGS = $(AM_CPPFLAGS) $(SIM_PATHS)
mlx4sim_LINK = $(SIM_LINK) -static-libstdc++
mlx4sim_LDADD = libsimcore.a
EXTRA_mlx4sim_DEPENDENCIES = libmlx4sim.so libmlx4sim-guest.so
nodist_mlx4sim_SOURCES = sim_cli_unit.cpp sim_pci_unit.cpp release.cpp

EXTRA_DIST += sim/preload/versions.map

simexecdir = $(libdir)
if EMULATOR
noinst_LIBRARIES = libsimcore.a
simexec_PROGRAMS = libmlx4sim.so libmlx4sim-guest.so
bin_PROGRAMS += mlx4sim
include_HEADERS += sim/mlx4sim.h
dist_man_MANS += docs/mlx4sim.1
endif

include tests/sim/Makefile.inc
