# SPDX-License-Identifier: BSD-3-Clause
# make dist && rpmbuild -tb uct-mlx4-0.2.0.tar.gz
Name:           uct-mlx4
Version:        0.2.0
Release:        1%{?dist}
Summary:        Native UCX transports for Mellanox ConnectX-3 adapters
License:        BSD-3-Clause
Source0:        %{name}-%{version}.tar.gz
BuildRequires:  make, pkgconfig
# The system's compiler is too old before Enterprise Linux 10.
%if 0%{?rhel} && 0%{?rhel} < 10
%global toolset gcc-toolset-12
BuildRequires:  %{toolset}-gcc-c++, %{toolset}-annobin-plugin-gcc, libstdc++-static
%else
BuildRequires:  gcc-c++ >= 12, libstdc++-static
%endif
BuildRequires:  ucx-devel >= 1.13, ucx-devel < 1.24, rdma-core-devel >= 28, json-devel >= 3.9

# A binary fits one minor version of UCX.
%global ucx_minor %(pkg-config --modversion ucx | cut -d. -f2)
Requires:       ucx >= 1.%{ucx_minor}
Requires:       ucx < 1.%(expr 0%{ucx_minor} + 1)

# The libraries are loaded by path, and nothing links against them.
%global __provides_exclude_from ^%{_libdir}/

%description
A plug-in for stock UCX that drives mlx4 adapters through their own queues:
rc_mlx4, ud_mlx4 and xrc_mlx4. Installing it changes no job until
%{_datadir}/%{name}/env.sh is sourced or the module is loaded.

%package emulator
Summary:        Software Mellanox ConnectX-3 adapter, for trying and testing uct-mlx4
Conflicts:      %{name} < 0.2.0

%description emulator
mlx4sim runs a command on a private fabric of emulated adapters. A cluster
with real adapters does not need it.

%prep
%autosetup

%build
%{?toolset:. /opt/rh/%{toolset}/enable}
%configure --docdir=%{_docdir}/%{name} %{?report_address:--with-report-address='%{report_address}'}
%make_build

%install
%{?toolset:. /opt/rh/%{toolset}/enable}
%make_install
mkdir -p %{buildroot}%{_datadir}/modulefiles
ln -s ../%{name}/modulefiles/%{name} %{buildroot}%{_datadir}/modulefiles/

%files
%license LICENSE
%{_bindir}/run-osu
%{_bindir}/uct-mlx4-*
%{_libdir}/%{name}/
%{_datadir}/%{name}/
%{_datadir}/modulefiles/%{name}
%doc %{_docdir}/%{name}/
%{_mandir}/man1/run-osu.1*
%{_mandir}/man1/uct-mlx4-*.1*

%files emulator
%license LICENSE
%{_bindir}/mlx4sim
%{_includedir}/mlx4sim.h
%{_libdir}/libmlx4sim*.so
%{_mandir}/man1/mlx4sim.1*
