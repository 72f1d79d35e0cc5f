# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# ./dev lint: the formatter and the static checks of each language.

# files_matching REGEX: the project's files under the paths being linted.
files_matching() {
    git ls-files --cached --others --exclude-standard -- "${lint_paths[@]}" |
        { grep -E "$1" || true; }
}

# make_units BUILD_DIR: writes the files that include several sources each, and prints their names.
make_units() {
    local units
    mapfile -t units < <(grep -o '\b[a-z][a-z_]*_unit\.cpp' "$1/Makefile" | sort -u)
    make -s -C "$1" "${units[@]}" >/dev/null
    printf '%s\n' "${units[@]}"
}

# tidy_inputs BUILD_DIR: what clang-tidy is given. A source that is compiled as part of a unit is
# checked through that unit, which parses the headers once.
tidy_inputs() {
    local units source unit
    mapfile -t units < <(make_units "$1")
    files_matching '\.(c|cpp)$' | while read -r source; do
        if unit=$(cd "$1" && grep -lF "\"$source\"" "${units[@]}" | head -n 1); then
            # Only under such a name does the analyser follow a unit into its sources.
            cp "$1/$unit" "$1/UnifiedSource-$unit"
            echo "$1/UnifiedSource-$unit"
        else
            echo "$PWD/$source"
        fi
    done | sort -u
}

# tidy_one FILE FLAG...: tests and benchmarks go without the analyser, which is slow on their macros.
# Elsewhere it gives each function 20,000 steps; at its default of 225,000, CI would pass its limit.
tidy_one() {
    local standard=c++20 checks='clang-analyzer-core.*,clang-analyzer-cplusplus.*'
    [[ $1 != *.c ]] || standard=gnu11
    [[ $1 != */tests/* && $1 != */bench/* && $1 != *test_unit.cpp && $1 != *fuzz_unit.cpp ]] || checks=
    clang-tidy --quiet "--checks=$checks" "$1" -- "-std=$standard" "${@:2}" \
        -Xclang -analyzer-config -Xclang max-nodes=20000
}

# tidy BUILD_DIR
tidy() {
    local flags
    mapfile -t flags < <(make -s -C "$1" print-tidy-flags)
    export -f tidy_one
    tidy_inputs "$1" | (cd "$1" &&
        xargs -r -P "$(nproc)" -I{} bash -c 'tidy_one "$@"' - {} "${flags[@]}" 2>&1) |
        { grep -v ' warnings\? generated\.$' || true; }
}

# never_compiled_alone BUILD_DIR: the sources of the units, and the headers that no source includes
# first. In a unit, one file's includes would hide what the next one lacks.
never_compiled_alone() {
    local units
    mapfile -t units < <(make_units "$1")
    files_matching '\.cpp$' | { grep -Fxf <(cd "$1" && cut -d'"' -f2 "${units[@]}") || true; }
    files_matching '\.h$' | { grep -vFxf <(git ls-files '*.c' '*.cpp' |
        xargs grep -h -m 1 '^#include' | cut -d'"' -f2) || true; }
}

# compile_alone BUILD_DIR
compile_alone() {
    local flags compiler
    mapfile -t flags < <(make -s -C "$1" print-tidy-flags)
    flags+=(-idirafter "$(clang -print-resource-dir)/include") # for libFuzzer's header
    read -ra compiler < <(sed -n 's/^CXX = //p' "$1/Makefile")
    never_compiled_alone "$1" | sed "s|^|$PWD/|" | (cd "$1" &&
        xargs -r -P "$(nproc)" -n 1 "${compiler[@]}" -std=c++20 -w "${flags[@]}" -fsyntax-only -xc++)
}

# lint BUILD_DIR [--includes] [PATH...]
lint() {
    local build_dir=$1 status=0
    if [[ ${2:-} == --includes ]]; then
        lint_paths=("${@:3}")
        compile_alone "$build_dir"
        return
    fi
    lint_paths=("${@:2}")
    files_matching '\.(c|cpp|h)$' | xargs -r clang-format --dry-run --Werror || status=1
    files_matching '(\.sh|\.sh\.in|\.slurm|^dev|^\.ci/run)$' | xargs -r shellcheck -x || status=1
    files_matching '(\.py|/run-osu|/uct-mlx4-compare)$' | xargs -r flake8 || status=1
    files_matching '(\.py|/run-osu|/uct-mlx4-compare)$' | xargs -r mypy --scripts-are-modules --no-error-summary || status=1
    tidy "$build_dir" || status=1
    return $status
}
