# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# ./dev soak: new seeds of the model, the drawn layouts and the random traffic, for as long as asked.

# soak BUILD_DIR MINUTES: the model of each transport, the layouts and the traffic run side by side,
# each on a fabric of its own.
soak() {
    [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || die "usage: ./dev soak MINUTES"
    local transport jobs=() seconds=$(($2 * 60)) seed=${MODEL_SEED:-$(date +%s)000}
    build env.sh mlx4sim libmlx4sim.so tests/model/model_test
    say "soaking for $2 min from seed $seed"
    for transport in rc_mlx4 xrc_mlx4 ud_mlx4; do
        MODEL_SEED=$seed MODEL_SECONDS=$seconds timeout --foreground $((seconds + 300)) \
            "$1/mlx4sim" run --stepped -- "$1/tests/model/model_test" --gtest_brief=1 \
            --gtest_also_run_disabled_tests --gtest_filter="*soaks*/$transport" &
        jobs+=($!)
    done
    LAYOUT_SEED=$seed LAYOUT_SECONDS=$seconds /usr/bin/python3 -B -m pytest -q \
        tests/layouts/test_drawn_layouts.py::test_new_layouts &
    jobs+=($!)
    TRAFFIC_SEED=$seed TRAFFIC_SECONDS=$seconds /usr/bin/python3 -B -m pytest -q \
        tests/traffic/test_traffic.py::test_new_seeds &
    jobs+=($!)
    wait_for_all "${jobs[@]}"
}
