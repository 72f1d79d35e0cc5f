# SPDX-License-Identifier: BSD-3-Clause
# Modules that were written for release 0.1.0 name this file.
dist_pkgdata_DATA = contrib/forward-loader.tune
dist_man_MANS += docs/run-osu.1 docs/uct-mlx4-compare.1 docs/uct-mlx4-doctor.1

# The scripts lie beside the module that they share, and bin has links to them. The build tree gets
# copies, beside its own release.txt.
scripts = run-osu uct-mlx4-compare
nodist_pkgdata_SCRIPTS = $(scripts)
nodist_pkgdata_DATA = uct_mlx4_jobs.py release.txt
script_files = $(scripts) uct_mlx4_jobs.py
$(script_files): %: contrib/%
	$(AM_V_GEN)cp -f $< $@
CLEANFILES += $(script_files)
EXTRA_DIST += contrib/run-osu contrib/uct-mlx4-compare contrib/uct_mlx4_jobs.py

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

# Nothing links against the libraries, so libtool's descriptions of them are of no use.
install-exec-hook:
	rm -f '$(DESTDIR)$(pkglibdir)'/*.la
install-data-hook:
	rm -f '$(DESTDIR)$(transportsdir)'/*.la
	$(MKDIR_P) '$(DESTDIR)$(bindir)'
	for script in $(scripts); do \
		$(LN_S) -fr "$(DESTDIR)$(pkgdatadir)/$$script" '$(DESTDIR)$(bindir)' || exit; \
	done

# Without those descriptions, libtool does not find the libraries to remove them.
uninstall-local:
	rm -f '$(DESTDIR)$(pkglibdir)'/libuct_mlx4.so* '$(DESTDIR)$(transportsdir)'/transports*.so
	for script in $(scripts); do rm -f "$(DESTDIR)$(bindir)/$$script"; done
	rm -rf '$(DESTDIR)$(docdir)/docs'
	rm -f '$(DESTDIR)$(docdir)/README.md' '$(DESTDIR)$(docdir)/CHANGELOG.md'
	rm -f '$(DESTDIR)$(docdir)/LICENSE'
	rm -f '$(installed_env_sh)' '$(installed_modules)/$(VERSION)'

TIDY_CPPFLAGS += $$(mpicc --showme:compile | sed 's/-I/-isystem /g') -DOMPI_SKIP_MPICXX
