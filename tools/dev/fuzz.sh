# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# ./dev fuzz: libFuzzer on everything that parses a peer's bytes.

fuzz_targets=(addresses remote_keys ud_packets xrc_control remote_atomics ring_contents
    forged_requests)

# fuzz_one BUILD_DIR TARGET SECONDS: its corpus stays in the build tree for the next run.
fuzz_one() {
    local folder=$1/fuzz/runs/$2
    mkdir -p "$folder/corpus"
    if FUZZ_TARGET=$2 UCX_HANDLE_ERRORS=none timeout --foreground $(($3 + 300)) \
        "$1/mlx4sim" run --stepped -- "$1/fuzz/tests/fuzz/fuzzer" -max_total_time="$3" \
        -max_len=1024 -len_control=0 -timeout=120 -artifact_prefix="$folder/" "$folder/corpus" \
        >"$folder/log" 2>&1; then
        sed -n "s/^#\([0-9]*\)\sDONE *cov: \([0-9]*\).*/$2: clean after \1 runs, \2 edges/p" \
            "$folder/log"
    else
        grep -v '^#[0-9]' "$folder/log" | tail -n 60
        say "$2 failed: see $folder/log"
        return 1
    fi
}

# fuzz BUILD_DIR MINUTES [TARGET...]: the targets run side by side.
fuzz() {
    [[ ${2:-} =~ ^([1-9][0-9]*)(s?)$ ]] || die "usage: ./dev fuzz MINUTES|SECONDSs [TARGET...]"
    local target jobs=() seconds=${BASH_REMATCH[1]} targets=("${@:3}")
    [[ -n ${BASH_REMATCH[2]} ]] || seconds=$((seconds * 60))
    ((${#targets[@]})) || targets=("${fuzz_targets[@]}")
    build mlx4sim libmlx4sim.so
    CC=clang CXX=clang++ configure_in "$1/fuzz" CC=clang CXX=clang++ \
        "CXXFLAGS=-O1 -g1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
    make_in "$1/fuzz" tests/fuzz/fuzzer
    for target in "${targets[@]}"; do
        fuzz_one "$1" "$target" "$seconds" &
        jobs+=($!)
    done
    wait_for_all "${jobs[@]}"
}
