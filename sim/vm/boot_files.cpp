// SPDX-License-Identifier: BSD-3-Clause
// Finds or fetches the kernel and busybox, and packs the initramfs.
#include "sim/vm/boot_files.h"

#include "sim/cli/process.h"

#include <fstream>
#include <map>
#include <sstream>

namespace mlx4sim {
namespace {

namespace fs = std::filesystem;

// With all that they depend on. One that a kernel lacks is taken to be built in.
// The last is the driver itself, which a kernel must have as a module.
std::vector<std::string> module_names(guest_driver driver) {
    // clang-format off
    std::vector<std::string> names = {
        "virtio", "virtio_ring", "virtio_pci", "virtio_pci_legacy_dev", "virtio_pci_modern_dev",
        "virtio_console", "9p", "9pnet", "9pnet_virtio", "netfs", "fscache", "overlay",
        "ib_core", "ib_uverbs"};
    if (driver == guest_driver::mlx4) {
        names.insert(names.end(), {"mlx4_core", "mlx4_ib"});
    } else {
        names.insert(names.end(), {
            "veth", "sch_netem", "sch_ingress", "cls_matchall",
            "configfs", "ib_cm", "iw_cm", "rdma_cm", "rdma_ucm",
            "crc32_generic", "udp_tunnel", "ip6_udp_tunnel", "rdma_rxe"});
    }
    // clang-format on
    return names;
}

// $1: a package. $2: where to unpack it. $3: the modules to keep. Two runs may do this at once.
constexpr const char* fetch_script = R"sh(
exec >&2
package=$1
case $package in linux-image-*)
    package=$(apt-cache depends "$1" | sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p' | head -n 1)
esac
mkdir -p "${2%/*}"
work=$(mktemp -d "$2.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT QUIT TERM
cd "$work"
log=$(apt-get download "${package:-$1}" 2>&1) || { echo "$log"; exit 1; }
dpkg-deb -x ./*.deb tree
find tree -name '*.ko*' | grep -Ev "/($3)\.ko" | xargs -r rm
for image in tree/boot/vmlinuz-*; do
    # A kernel that need not decompress itself boots seconds sooner. Its header says where it starts.
    [ -f "$image" ] && command -v xz >/dev/null || continue
    start=$((($(od -An -tu1 -j497 -N1 "$image") + 1) * 512 + $(od -An -tu4 -j584 -N4 "$image")))
    tail -c +$((start + 1)) "$image" | xz -dcq --single-stream >plain || continue
    mv plain "$image"
done
mv -T tree "$2" 2>/dev/null || test -d "$2"
)sh";

// The guest's changes to the host's files go to its own memory, and end with it.
constexpr const char* init_script = R"sh(#!/bin/busybox sh
set -e
/bin/busybox mkdir /proc /sys /host /changes /merged
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
. /settings
mkdir -p /lib/modules
ln -s /modules "/lib/modules/$(uname -r)"
depmod
for module in virtio_pci virtio_console 9pnet_virtio 9p overlay; do
    modprobe -q $module || true
done
dmesg -n 7
echo "<6>$marker" >/dev/kmsg
if [ -e /link ]; then
    for module in veth sch_netem sch_ingress cls_matchall crc32_generic rdma_ucm; do
        modprobe -q $module || true
    done
    modprobe rdma_rxe
else
    modprobe mlx4_ib
fi
if [ "$(ls /sys/class/infiniband | wc -l)" != "$adapters" ]; then
    echo "the driver has not taken every adapter"
    exit 1
fi
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs tmpfs /changes
mkdir /changes/upper /changes/work /dev/shm /dev/pts
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work overlay /merged
mount -t tmpfs tmpfs /dev/shm
mount -t devpts devpts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
hostname "$host_name"
ip link set lo up
until [ -e "$control_port" ]; do usleep 1000; done
chmod 666 "$control_port"
link_setup=$([ ! -e /link ] || cat /link)
for tree in dev sys proc; do mount -o move /$tree /merged/$tree; done
[ -z "$link_setup" ] || /bin/busybox chroot /merged /bin/sh -c "$link_setup"
exec /bin/busybox switch_root /merged "$agent" vm-agent </job
)sh";

fs::path cache_directory() {
    const char* cache = getenv("XDG_CACHE_HOME");
    const char* home = getenv("HOME");
    if (cache != nullptr && *cache != '\0') {
        return fs::absolute(cache) / "uct-mlx4";
    }
    if (home == nullptr || *home == '\0') {
        throw std::runtime_error("the guest's kernel needs a cache; set HOME or XDG_CACHE_HOME");
    }
    return fs::absolute(home) / ".cache/uct-mlx4";
}

// Unpacks a package in a folder of the cache, with no kernel modules but those named.
fs::path unpacked(const std::string& package, const std::string& folder,
                  const std::vector<std::string>& modules, const std::string& alternative) {
    fs::path tree = cache_directory() / folder;
    if (fs::exists(tree)) {
        return tree;
    }
    std::string kept;
    for (const std::string& name : modules) {
        kept.append(kept.empty() ? "" : "|").append(name);
    }
    os::complain(text("unpacking Debian's %s in %s", package.c_str(), tree.parent_path().c_str()));
    std::vector<std::string> command = {"sh", "-ec", fetch_script, "sh", package, tree, kept};
    const pid_t child = checked(fork(), "fork");
    if (child == 0) {
        exec_or_exit(argument_vector(command).data());
    }
    if (int status = 0; waitpid(child, &status, 0) != child || status != 0) {
        throw std::runtime_error("cannot fetch " + package +
                                 "; on Debian run 'apt-get update', and elsewhere give " +
                                 alternative);
    }
    return tree;
}

fs::path kernel_in(const fs::path& tree) {
    std::error_code missing;
    for (const fs::path& file : fs::directory_iterator(tree / "boot", missing)) {
        if (file.filename().string().starts_with("vmlinuz-")) {
            return file;
        }
    }
    throw std::runtime_error(tree.string() + " holds no kernel; remove it");
}

fs::path debian_kernel(guest_driver driver) {
    const std::string package = "linux-image-amd64";
    const std::string folder = driver == guest_driver::mlx4 ? package : package + "-soft-roce";
    return kernel_in(unpacked(package, folder, module_names(driver), "--kernel"));
}

std::vector<fs::path> modules_of(const fs::path& kernel, const std::vector<std::string>& names) {
    const std::string name = kernel.filename();
    const std::string version = name.substr(name.find('-') + 1);
    const fs::path root = kernel.parent_path().parent_path();
    std::map<std::string, fs::path> found;
    for (const char* place : {"lib/modules", "usr/lib/modules"}) {
        std::error_code missing;
        for (const fs::path& file :
             fs::recursive_directory_iterator(root / place / version / "kernel", missing)) {
            const std::string base = file.filename();
            if (const size_t suffix = base.find(".ko"); suffix != std::string::npos) {
                found[base.substr(0, suffix)] = file;
            }
        }
    }
    if (!found.contains(names.back())) {
        throw std::runtime_error(
            "there is no " + names.back() + " module under " +
            (root / "lib/modules" / version).string() +
            "; --kernel takes the boot/vmlinuz-VERSION of an installed or unpacked kernel package");
    }
    std::vector<fs::path> modules;
    for (const std::string& wanted : names) {
        if (found.contains(wanted)) {
            modules.push_back(found[wanted]);
        }
    }
    return modules;
}

fs::path existing_file(const fs::path& file) {
    checked(access(file.c_str(), R_OK), "read " + file.string());
    return fs::canonical(file);
}

std::string content_of(const fs::path& file) {
    std::ostringstream content;
    if (!(content << std::ifstream(file, std::ios::binary).rdbuf())) {
        throw std::runtime_error("cannot read " + file.string());
    }
    return content.str();
}

// The "newc" format of cpio.
void add_to_archive(std::string& archive, const std::string& name, mode_t mode,
                    const std::string& content = {}) {
    const auto pad = [&] { archive.resize((archive.size() + 3) / 4 * 4); };
    const size_t fields[] = {archive.size(),  mode, 0, 0, 1, 0, content.size(), 0, 0, 0, 0,
                             name.size() + 1, 0};
    archive += "070701";
    for (const size_t field : fields) {
        archive += text("%08zx", field).c_str();
    }
    archive.append(name).push_back('\0');
    pad();
    archive += content;
    pad();
}

std::string assignment(const std::string& name, std::string_view value) {
    std::string line = name + "='";
    for (const char letter : value) {
        line += letter == '\'' ? "'\\''" : std::string(1, letter);
    }
    return line + "'\n";
}

std::string init_settings(size_t adapters) {
    char host_name[256] = {};
    gethostname(host_name, sizeof host_name - 1);
    const char* libraries = getenv("LD_LIBRARY_PATH"); // the agent may need them
    return assignment("agent", fs::read_symlink("/proc/self/exe").string()) +
           assignment("adapters", std::to_string(adapters)) + assignment("host_name", host_name) +
           assignment("marker", driver_marker) + assignment("control_port", control_port) +
           assignment("export LD_LIBRARY_PATH", libraries != nullptr ? libraries : "");
}

} // namespace

boot_files find_boot_files(guest_driver driver, const std::optional<std::string>& kernel,
                           const std::optional<std::string>& busybox) {
    boot_files files;
    files.kernel = existing_file(kernel ? fs::path(*kernel) : debian_kernel(driver));
    files.modules = modules_of(files.kernel, module_names(driver));
    if (busybox) {
        files.busybox = existing_file(*busybox);
    } else {
        const fs::path tree = unpacked("busybox-static", "busybox-static", {}, "--busybox");
        files.busybox =
            existing_file(tree / (fs::exists(tree / "bin") ? "bin" : "usr/bin") / "busybox");
    }
    return files;
}

std::string make_initramfs(const boot_files& files, const guest_job& job, size_t adapters,
                           const std::optional<link_faults>& link) {
    constexpr mode_t folder = S_IFDIR | 0755, program = S_IFREG | 0755, data = S_IFREG | 0600;
    std::string archive;
    add_to_archive(archive, "bin", folder);
    add_to_archive(archive, "bin/busybox", program, content_of(files.busybox));
    add_to_archive(archive, "init", program, init_script);
    add_to_archive(archive, "settings", data, init_settings(adapters));
    add_to_archive(archive, "job", data, job.encode());
    if (link) {
        add_to_archive(archive, "link", data, link_setup_script(*link));
    }
    add_to_archive(archive, "modules", folder);
    for (const fs::path& module : files.modules) {
        add_to_archive(archive, "modules" / module.filename(), data, content_of(module));
    }
    add_to_archive(archive, "TRAILER!!!", 0);
    return archive;
}

} // namespace mlx4sim
