// SPDX-License-Identifier: BSD-3-Clause
// Starts QEMU.
#include "sim/vm/qemu.h"

#include "sim/cli/process.h"
#include "sim/fabric/parse.h"

#include <csignal>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

namespace mlx4sim {
namespace {

// A warning or a task that is stuck for two minutes ends the guest. The watchdogs are off, because
// a busy host would set them off.
constexpr const char* kernel_options =
    "console=ttyS0 console_msg_format=syslog loglevel=4 panic=-1 oops=panic panic_on_warn=1 "
    "sysctl.kernel.hung_task_panic=1 nowatchdog rcupdate.rcu_cpu_stall_suppress=1 tsc=reliable "
    "no_timer_check mitigations=off nokaslr cryptomgr.notests init_on_alloc=0 lsm=capability";

// The ends of the sockets that QEMU inherits.
class far_ends {
public:
    // Returns the number that QEMU knows its end by.
    std::string connect(descriptor& near_end) {
        int ends[2] = {};
        checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "make a socket");
        near_end = descriptor(ends[0]);
        return std::to_string(ends_.emplace_back(ends[1]).get());
    }

    void keep_across_exec() const {
        for (const descriptor& end : ends_) {
            fcntl(end.get(), F_SETFD, 0);
        }
    }

private:
    std::vector<descriptor> ends_;
};

std::string path_of(int fd) {
    return "/proc/self/fd/" + std::to_string(fd);
}

} // namespace

guest_ram::guest_ram()
    : file_(checked(memfd_create("guest", MFD_CLOEXEC), "make the guest's RAM")) {
    checked(ftruncate(fd(), size), "size the guest's RAM");
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd(), 0);
    checked(start == MAP_FAILED ? -1 : 0, "map the guest's RAM");
    start_ = static_cast<uint8_t*>(start);
}

guest_ram::~guest_ram() {
    munmap(start_, size);
}

std::string find_qemu() {
#if !defined(__x86_64__)
    throw std::runtime_error(
        "'mlx4sim vm' needs an x86-64 host: its guest runs the host's programs");
#endif
    const char* search_path = getenv("PATH");
    for (std::string_view rest = search_path != nullptr ? search_path : "/usr/bin";
         !rest.empty();) {
        std::string program = std::string(take_until(rest, ':')) + "/qemu-system-x86_64";
        if (access(program.c_str(), X_OK) == 0) {
            return program;
        }
    }
    throw std::runtime_error(
        "qemu-system-x86_64 is not in PATH; on Debian, install qemu-system-x86");
}

qemu::qemu(const std::string& program, const std::string& kernel, const std::string& initramfs,
           const guest_ram& ram, size_t adapters, unsigned cpus)
    : proxies(adapters) {
    const descriptor initramfs_file(
        checked(memfd_create("initramfs", MFD_CLOEXEC), "make the initramfs"));
    checked(write_all(initramfs_file.get(), initramfs) ? 0 : -1, "write the initramfs");
    const std::string megabytes = std::to_string(guest_ram::size >> 20U) + "M";
    far_ends inherited;
    const std::string console_fd = inherited.connect(console);
    // clang-format off
    std::vector<std::string> command = {
        program, "-nodefaults", "-no-user-config", "-no-reboot", "-nic", "none", "-display", "none",
        "-machine", "q35,memory-backend=ram,sata=off,smbus=off,i8042=off",
        "-accel", "tcg", "-cpu", "max", "-smp", std::to_string(cpus), "-m", megabytes,
        "-object", "memory-backend-file,id=ram,share=on,size=" + megabytes + ",mem-path=" + path_of(ram.fd()),
        "-kernel", kernel, "-initrd", path_of(initramfs_file.get()), "-append", kernel_options,
        "-chardev", "socket,id=console,fd=" + console_fd, "-serial", "chardev:console",
        // QEMU finds its test protocol by this id. It is the one way to raise an MSI without KVM.
        "-chardev", "socket,id=qtest,fd=" + inherited.connect(qtest), "-qtest", "chardev:qtest", "-qtest-log", "none",
        "-device", "virtio-serial-pci,max_ports=3",
        "-chardev", "socket,id=agent,fd=" + inherited.connect(agent), "-device", "virtserialport,nr=1,chardev=agent",
        "-chardev", "socket,id=control,fd=" + inherited.connect(control), "-device", "virtserialport,nr=2,chardev=control",
        "-fsdev", "local,id=host,path=/,security_model=none,readonly=on,multidevs=remap",
        "-device", "virtio-9p-pci,fsdev=host,mount_tag=host"};
    // clang-format on
    for (size_t index = 0; index < adapters; ++index) {
        command.insert(command.end(),
                       {"-device", "x-pci-proxy-dev,id=adapter" + std::to_string(index) +
                                       ",fd=" + inherited.connect(proxies[index])});
    }

    pid_ = checked(fork(), "fork");
    if (pid_ == 0) {
        sigset_t none;
        sigemptyset(&none);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setpgid(0, 0); // the terminal's signals are ours to handle
        sigprocmask(SIG_SETMASK, &none, nullptr);
        dup2(os::open("/dev/null", O_RDONLY), STDIN_FILENO);
        dup2(std::stoi(console_fd), STDOUT_FILENO);
        dup2(std::stoi(console_fd), STDERR_FILENO);
        inherited.keep_across_exec();
        fcntl(ram.fd(), F_SETFD, 0);
        fcntl(initramfs_file.get(), F_SETFD, 0);
        exec_or_exit(argument_vector(command).data());
    }
}

qemu::~qemu() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
}

} // namespace mlx4sim
