# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# ./dev lint: the formatter and the static checks of each language.

# files_matching REGEX: the project's files under the paths being linted.
files_matching() {
    git ls-files --cached --others --exclude-standard -- "${lint_paths[@]}" |
        { grep -E "$1" || true; }
}

# tidy_files REGEX STANDARD BUILD_DIR
tidy_files() {
    local flags
    mapfile -t flags < <(make -s -C "$3" print-tidy-flags)
    files_matching "$1" | sed "s|^|$PWD/|" | (cd "$3" &&
        xargs -r -P "$(nproc)" -I{} clang-tidy --quiet {} -- "-std=$2" "${flags[@]}" 2>&1) |
        { grep -v ' warnings\? generated\.$' || true; }
}

# lint BUILD_DIR [PATH...]
lint() {
    local build_dir=$1 status=0
    lint_paths=("${@:2}")
    files_matching '\.(c|cpp|h)$' | xargs -r clang-format --dry-run --Werror || status=1
    files_matching '(\.sh|\.sh\.in|\.slurm|^dev|^\.ci/run)$' | xargs -r shellcheck -x || status=1
    files_matching '(\.py|/run-osu)$' | xargs -r flake8 || status=1
    files_matching '(\.py|/run-osu)$' | xargs -r mypy --no-error-summary || status=1
    tidy_files '\.cpp$' c++20 "$build_dir" || status=1
    tidy_files '\.c$' gnu11 "$build_dir" || status=1
    return $status
}
