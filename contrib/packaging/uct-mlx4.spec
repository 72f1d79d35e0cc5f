# SPDX-License-Identifier: BSD-3-Clause
# make dist && rpmbuild -tb uct-mlx4-0.1.0.tar.gz
Name:           uct-mlx4
Version:        0.1.0
Release:        1%{?dist}
Summary:        Native UCX transports for Mellanox ConnectX-3 adapters
License:        BSD-3-Clause
Source0:        %{name}-%{version}.tar.gz
BuildRequires:  gcc-c++ >= 12, make, pkgconfig, hwloc-devel >= 2, libstdc++-static
BuildRequires:  ucx-devel >= 1.13, rdma-core-devel >= 44

# The libraries are loaded by path, and nothing links against them.
%global __provides_exclude_from ^%{_libdir}/%{name}/

%description
A plug-in for stock UCX that drives mlx4 adapters through their own queues:
rc_mlx4, ud_mlx4 and xrc_mlx4. Installing it changes no job until
%{_datadir}/%{name}/env.sh is sourced or the module is loaded.
It includes mlx4sim, a software ConnectX-3.

%prep
%autosetup

%build
%configure
%make_build

%install
%make_install
find %{buildroot} -name '*.la' -delete

%files
%license LICENSE
%{_bindir}/*
%{_includedir}/mlx4sim.h
%{_libdir}/%{name}/
%{_datadir}/%{name}/
%{_mandir}/man1/*
