# SPDX-License-Identifier: BSD-3-Clause
# The version and the commit, as a line of text for the scripts and as a source for the programs.
EXTRA_DIST += tools/release/commit.sh tools/release/release.h
CLEANFILES += release.txt release.cpp
print_commit = $(SHELL) $(srcdir)/tools/release/commit.sh $(srcdir)

# It is checked in every build, but written only if it changes. It also stays if git refuses to
# answer, as it does when root installs another user's build.
.PHONY: always
release.txt: always
	@commit=$$($(print_commit) 2>/dev/null) || { test -f $@ && exit; commit=unknown; }; \
	line="$(VERSION) (commit $$commit)"; \
	test "$$line" = "$$(cat $@ 2>/dev/null)" || echo "$$line" >$@

release.cpp: release.txt Makefile
	$(AM_V_GEN)printf '%s\n' '#include "tools/release/release.h"' \
		"const char release::version[] = \"$$(cat release.txt)\";" \
		'const char release::report_address[] = "$(REPORT_ADDRESS)";' >$@

dist-hook:
	{ $(print_commit) || echo unknown; } >$(distdir)/.tarball-commit
