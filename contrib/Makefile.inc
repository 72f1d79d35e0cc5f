# SPDX-License-Identifier: BSD-3-Clause
dist_pkgdata_DATA = contrib/forward-loader.tune
examplesdir = $(pkgdatadir)/examples
dist_examples_DATA = contrib/examples/mpi_ring.c contrib/examples/shmem_counter.c

# These name the installation's folders, which are final only at 'make install'.
environment_files = env.sh
EXTRA_DIST += $(environment_files:%=contrib/%.in)

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(pkgdatadir)'
	for file in $(environment_files); do \
		sed -e 's|@bindir[@]|$(bindir)|' -e 's|@pkglibdir[@]|$(pkglibdir)|' \
			-e 's|@pkgdatadir[@]|$(pkgdatadir)|' -e 's|@mandir[@]|$(mandir)|' \
			$(srcdir)/contrib/$$file.in >'$(DESTDIR)$(pkgdatadir)'/$$file || exit; \
		chmod 644 '$(DESTDIR)$(pkgdatadir)'/$$file; \
	done

uninstall-local:
	cd '$(DESTDIR)$(pkgdatadir)' && rm -f $(environment_files)

TIDY_CPPFLAGS += $$(mpicc --showme:compile | sed 's/-I/-isystem /g') -DOMPI_SKIP_MPICXX
