# SPDX-License-Identifier: BSD-3-Clause
# Modules that were written for release 0.1.0 name this file.
dist_pkgdata_DATA = contrib/forward-loader.tune
dist_pkgdata_SCRIPTS = contrib/run-osu
dist_bin_SCRIPTS = contrib/run-osu
dist_man_MANS += docs/mlx4sim.1 docs/uct-mlx4-doctor.1
examplesdir = $(pkgdatadir)/examples
dist_examples_DATA = \
	contrib/examples/job.slurm \
	contrib/examples/mpi_ring.c \
	contrib/examples/shmem_counter.c
EXTRA_DIST += CHANGELOG.md README.md contrib/env.sh.in contrib/modulefile.in contrib/packaging

# These two name the installation's folders, which are final only at 'make install'.
installed_env_sh = $(DESTDIR)$(pkgdatadir)/env.sh
installed_modules = $(DESTDIR)$(pkgdatadir)/modulefiles/$(PACKAGE)
fill_in_folders = sed -e 's|@bindir[@]|$(bindir)|' -e 's|@pkglibdir[@]|$(pkglibdir)|'

# The manual keeps its layout, so that its links hold.
install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(docdir)/docs/dev'
	$(INSTALL_DATA) $(srcdir)/README.md $(srcdir)/CHANGELOG.md $(srcdir)/LICENSE \
		'$(DESTDIR)$(docdir)'
	$(INSTALL_DATA) $(srcdir)/docs/*.md $(srcdir)/docs/*.svg '$(DESTDIR)$(docdir)/docs'
	$(INSTALL_DATA) $(srcdir)/docs/dev/*.md '$(DESTDIR)$(docdir)/docs/dev'
	$(MKDIR_P) '$(installed_modules)'
	$(fill_in_folders) $(srcdir)/contrib/env.sh.in >'$(installed_env_sh)'
	$(fill_in_folders) $(srcdir)/contrib/modulefile.in >'$(installed_modules)/$(VERSION)'
	chmod 644 '$(installed_env_sh)' '$(installed_modules)/$(VERSION)'

uninstall-local:
	rm -rf '$(DESTDIR)$(docdir)/docs'
	rm -f '$(DESTDIR)$(docdir)/README.md' '$(DESTDIR)$(docdir)/CHANGELOG.md'
	rm -f '$(DESTDIR)$(docdir)/LICENSE'
	rm -f '$(installed_env_sh)' '$(installed_modules)/$(VERSION)'

TIDY_CPPFLAGS += $$(mpicc --showme:compile | sed 's/-I/-isystem /g') -DOMPI_SKIP_MPICXX
