#!/bin/sh
# SPDX-License-Identifier: BSD-3-Clause
# commit.sh SOURCE_DIR: prints the commit of a checkout or of an unpacked tarball, or fails.
set -eu
cd "$1"

# A tarball may be unpacked within another project's checkout, so git is not asked there.
if [ -f .tarball-commit ]; then
    cat .tarball-commit
else
    [ -e .git ]
    commit=$(git rev-parse --short=12 HEAD)
    changes=$(GIT_OPTIONAL_LOCKS=0 git status --porcelain --untracked-files=no)
    echo "$commit${changes:+, modified}"
fi
