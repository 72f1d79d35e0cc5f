# SPDX-License-Identifier: BSD-3-Clause
# make dist && rpmbuild -tb uct-mlx4-0.1.0.tar.gz
Name:           uct-mlx4
Version:        0.1.0
Release:        1%{?dist}
Summary:        Native UCX transports for Mellanox ConnectX-3 adapters
License:        BSD-3-Clause
Source0:        %{name}-%{version}.tar.gz
BuildRequires:  gcc-c++ >= 12, make, pkgconfig, libstdc++-static
BuildRequires:  ucx-devel >= 1.13, ucx-devel < 1.24, rdma-core-devel >= 44, json-devel >= 3.9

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
It includes mlx4sim, a software ConnectX-3.

%prep
%autosetup

%build
%configure --docdir=%{_docdir}/%{name}
%make_build

%install
%make_install
find %{buildroot} -name '*.la' -delete
mkdir -p %{buildroot}%{_datadir}/modulefiles
ln -s ../%{name}/modulefiles/%{name} %{buildroot}%{_datadir}/modulefiles/

%files
%license LICENSE
%{_bindir}/*
%{_includedir}/mlx4sim.h
%{_libdir}/libmlx4sim*.so
%{_libdir}/%{name}/
%{_datadir}/%{name}/
%{_datadir}/modulefiles/%{name}
%doc %{_docdir}/%{name}/
%{_mandir}/man1/*
