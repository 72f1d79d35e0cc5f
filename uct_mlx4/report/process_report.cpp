// SPDX-License-Identifier: BSD-3-Clause
// Adds up the figures of a process's interfaces, and decides when they are put out.
#include "uct_mlx4/report/process_report.h"

#include "base/host_name.h"
#include "base/launcher.h"
#include "engine/error.h"
#include "md/pinning.h"
#include "uct_mlx4/report/output.h"
#include "uct_mlx4/setting_types.h"

#include <cerrno>
#include <cstring>
#include <mutex>
#include <set>
#include <utility>

namespace mlx4::report {
namespace {

// The figures of all interfaces that the process has opened.
class ledger {
public:
    // Never destroyed, since other handlers of the exit may still close interfaces.
    static ledger& instance() {
        static ledger& only = *new ledger;
        return only;
    }

    void add(const figure_source& source, std::string_view setting) {
        const std::lock_guard guard(figures_lock_);
        totals_.lanes[source.where];
        if (totals_.pid == 0) {
            begin(setting);
        }
        open_.insert(&source);
    }

    // Returns whether no source is left.
    bool remove(const figure_source& source) noexcept {
        const std::lock_guard guard(figures_lock_);
        if (open_.erase(&source) == 0) {
            return false;
        }
        totals_.lanes.find(source.where)->second += source.read();
        return open_.empty();
    }

    enum class occasion { change, exit };

    // Puts out what the occasion calls for. Returns whether there was anything new.
    bool put_out(occasion why) noexcept try {
        // A child of fork() has its parent's figures, and perhaps a lock that nobody will release.
        if (totals_.pid != getpid() || (why == occasion::change && directory_.empty())) {
            return false;
        }
        const std::lock_guard guard(output_lock_);
        if (std::exchange(has_exited_, has_exited_ || why == occasion::exit)) {
            return false;
        }
        process self = snapshot();
        self.finished |= why == occasion::exit;
        if (why == occasion::change && self.has_figures_of(last_)) {
            return false;
        }
        if ((directory_.empty() || !save(self)) && why == occasion::exit) {
            print(self);
        }
        last_ = std::move(self);
        return true;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "uct-mlx4: cannot make the report: %s\n", error.what());
        return false;
    }

private:
    // The environment and the working directory are read now. The program may change them later,
    // even while our thread runs.
    void begin(std::string_view setting) {
        totals_.host = host_name();
        totals_.job = launcher_job();
        totals_.rank = launcher_rank();
        totals_.ranks = launcher_size();
        totals_.program = program_invocation_short_name;
        totals_.version = PACKAGE_VERSION;
        totals_.pid = getpid();
        std::atexit([] { instance().put_out(occasion::exit); });
        if (parse_switch(setting)) {
            return;
        }
        std::error_code no_directory;
        directory_ = std::filesystem::current_path(no_directory) / trim(setting);
        try {
            file_refresher.start([this] { return put_out(occasion::change); });
        } catch (const std::system_error& error) {
            complain(totals_, format("cannot start a thread: %s; the report is written only at the "
                                     "end, unless you raise 'ulimit -u'",
                                     error.what()));
        }
    }

    process snapshot() {
        const std::lock_guard guard(figures_lock_);
        process self = totals_;
        for (const figure_source* source : open_) {
            self.lanes[source->where] += source->read();
        }
        self.seconds = std::chrono::duration<double>(clock::now() - start_).count();
        self.finished = open_.empty();
        self.peak_pinned_bytes = peak_pinned_bytes();
        self.refused_registrations = mlx4::refused_registrations();
        return self;
    }

    bool save(const process& self) {
        const int err = write_file(self, directory_);
        if (err != 0 && !std::exchange(has_complained_, true)) {
            complain(self, format("cannot write to %s: %s; set UCX_MLX4_REPORT to y, or to a "
                                  "directory that every node can write",
                                  directory_.c_str(), std::strerror(err)));
        }
        return err == 0;
    }

    using clock = std::chrono::steady_clock;
    const clock::time_point start_ = clock::now();
    std::filesystem::path directory_; // empty for stderr

    std::mutex figures_lock_; // never held during output, which may be slow
    process totals_;          // of the interfaces that have closed
    std::set<const figure_source*> open_;

    std::mutex output_lock_; // taken first
    process last_;
    bool has_exited_ = false;
    bool has_complained_ = false;
};

} // namespace

bool is_wanted(std::string_view setting) noexcept {
    return parse_switch(setting).value_or(!trim(setting).empty());
}

void enlist(const figure_source& source, std::string_view setting) {
    ledger::instance().add(source, setting);
    note_activity();
}

// After its last interface, a program may end with _exit(), which runs no handler.
void retire(const figure_source& source) noexcept {
    if (ledger::instance().remove(source)) {
        save_now();
    }
}

void save_now() noexcept {
    ledger::instance().put_out(ledger::occasion::change);
}

} // namespace mlx4::report
