#!/bin/bash
# Makes an Ubuntu VM with an NVIDIA GPU ready for headlight: the driver with its graphics and X
# packages, Docker, and the container toolkit. It changes only what is missing, and works as
# cloud-init user data.
# Usage: sudo bash setup-vm.sh [--dry-run] [--user NAME] [--branch NUMBER]
# Exits with 0 when the VM is ready, 1 on a fault, and 3 when only a reboot is still needed.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 LC_ALL=C

# The last branch for Pascal and Volta, and new enough for Blackwell and CUDA 13.
branch=580
user=${SUDO_USER:-}
dry_run=no
root=${SETUP_VM_ROOT:-} # the tests' stand-in for /

TOOLKIT_SITE=https://nvidia.github.io/libnvidia-container
TOOLKIT_KEY=/usr/share/keyrings/nvidia-container-toolkit.asc
# Earlier ones break Vulkan in a container that gets only some of the GPUs.
LEAST_TOOLKIT=1.20
NODES_UNIT=headlight-nvidia-nodes.service
LEAST_DRIVER=525
FIRST_TURING_ID=0x1e00
lists_are_fresh=no
driver_changed=no

fail() {
    echo "setup-vm: $*" >&2
    exit 1
}

# Everything that changes the machine goes through here.
change() {
    echo "+ $*"
    [ "$dry_run" = yes ] || "$@"
}

write_lines() {
    printf '%s\n' "${@:2}" >"$root$1"
}

refresh_lists() {
    [ "$lists_are_fresh" = no ] || return 0
    # At first boot, the image's own updates often hold the lock.
    for _ in 1 2 3 4 5 6; do
        if change apt-get update -qq; then
            lists_are_fresh=yes
            return
        fi
        sleep 20
    done
    fail "apt-get update keeps failing. Check the VM's way to the internet, then run this again."
}

install_packages() {
    refresh_lists
    change apt-get install -y -q --no-install-recommends --no-remove -o DPkg::Lock::Timeout=600 "$@" ||
        fail "cannot install $*. Fix what apt says above, then run this again."
}

# "NAME VERSION" of each installed package that matches.
installed() {
    # shellcheck disable=SC2016 # dpkg-query expands these
    { dpkg-query -W -f '${db:Status-Abbrev}${Package} ${Version}\n' "$1" 2>/dev/null || true; } |
        sed -n 's/^[ih]i //p'
}

# The device ids of NVIDIA's PCI devices whose class begins with $1.
nvidia_devices() {
    for device in "$root"/sys/bus/pci/devices/*; do
        if grep -qsx 0x10de "$device/vendor" && grep -q "^$1" "$device/class"; then
            cat "$device/device"
        fi
    done
}

check_machine() {
    if ! grep -Eqsx 'ID="?ubuntu"?' "$root/etc/os-release" || [ "$(uname -m)" != x86_64 ]; then
        fail "this is for Ubuntu on x86-64. Elsewhere, install what docs/machines.md lists."
    fi
    release=$(sed -n 's/^VERSION_ID="\([0-9]*\).*/\1/p' "$root/etc/os-release")
    [ "${release:-0}" -ge 22 ] || fail "this needs Ubuntu 22.04 or newer. Choose a newer image."
    [ -n "$(nvidia_devices 0x03)" ] || fail "this machine has no NVIDIA GPU. Choose a VM with one."
    [ "$dry_run" = yes ] || [ "$(id -u)" = 0 ] || fail "run this with sudo, or pass --dry-run."
    case $(command -v docker || true) in
    */snap/*) fail "Docker's snap cannot use this toolkit. Save its volumes, remove it, and run this again." ;;
    esac
    # Under cloud-init there is no sudo, and the image's login is its first user.
    [ -n "$user" ] || user=$(getent passwd 1000 | cut -d: -f1) || true
    [ -z "$user" ] || id -- "$user" >/dev/null 2>&1 || fail "there is no user '$user'. Check --user."
}

# The kernel lines that this machine follows, such as aws or generic-hwe-22.04. uname says
# "generic" for both Ubuntu's original line and its HWE one, whose modules differ.
kernel_lines() {
    local flavor
    flavor=$(uname -r | cut -d- -f3-)
    installed 'linux-image-*' | cut -d' ' -f1 |
        sed -n -e 's/^linux-image-virtual/linux-image-generic/' -e "s/^linux-image-\($flavor\)/\1/p" |
        sort -u | grep . || echo "$flavor"
}

install_driver() {
    local kind=$branch-server kernel line oldest packages
    kernel=$(uname -r)
    oldest=$(nvidia_devices 0x03 | sort | sed -n 1p)
    # Blackwell needs the open kernel modules, and cards before Turing cannot use them.
    [ $((oldest)) -lt $((FIRST_TURING_ID)) ] || kind=$kind-open
    packages=("nvidia-driver-$kind" "libnvidia-gl-$branch-server" "xserver-xorg-video-nvidia-$branch-server")
    if [[ $(mokutil --sb-state 2>/dev/null) == *"SecureBoot enabled"* ]]; then
        # Only Ubuntu's own builds are signed. They are for its newest kernel, so may need a reboot.
        for line in $(kernel_lines); do packages+=("linux-modules-nvidia-$kind-$line"); done
    else
        packages+=("nvidia-dkms-$kind" "linux-headers-$kernel")
        for line in $(kernel_lines); do packages+=("linux-headers-$line"); done
    fi
    # CUDA does not start on an NVSwitch machine without it.
    [ -z "$(nvidia_devices 0x0680)" ] || packages+=("nvidia-fabricmanager-$branch")
    install_packages "${packages[@]}"
    [ -z "$(nvidia_devices 0x0680)" ] || change systemctl enable nvidia-fabricmanager
    driver_changed=yes
}

has_graphics() {
    [[ $(ldconfig -p) == *libGLX_nvidia.so.0* ]] || return 1
    for module in nvidia_drv.so 'libglxserver_nvidia.so*'; do
        [ -n "$(find -L "$root"/usr/{lib,lib64,lib/x86_64-linux-gnu}/{nvidia,xorg} "$root/usr/X11R6" \
            -name "$module" 2>/dev/null)" ] || return 1
    done
}

# add_graphics PACKAGE VERSION. Any other version would not work with the kernel module.
add_graphics() {
    local suffix=${1#libnvidia-compute} version=$2 packages=() part
    refresh_lists
    for part in libnvidia-compute libnvidia-common libnvidia-cfg1 libnvidia-gl xserver-xorg-video-nvidia; do
        packages+=("$part$suffix=$version")
    done
    if [ "$dry_run" = no ] && ! apt-get install -s --no-remove "${packages[@]}" >/dev/null; then
        fail "the driver has no graphics, and apt no longer has them at its version, $version." \
            "Run sudo apt-get dist-upgrade, reboot, and run this again."
    fi
    install_packages "${packages[@]}"
    driver_changed=yes
}

set_up_driver() {
    local loaded package version
    loaded=$(cat "$root/sys/module/nvidia/version" 2>/dev/null || true)
    # Of a transitional package and the one that it leads to, the later branch.
    read -r package version <<<"$(installed 'libnvidia-compute*' | sort -V | tail -n 1)"
    if [ -n "$loaded" ] && [ "${loaded%%.*}" -lt "$LEAST_DRIVER" ]; then
        fail "driver $loaded is older than $LEAST_DRIVER. Remove it, reboot, and run this again."
    elif [ -n "$loaded" ] && [ -n "$package" ] && [[ ${version#*:} != "$loaded"-* ]]; then
        fail "driver $loaded is running, but $version is installed. Reboot, and run this again."
    elif [ -z "$loaded$package" ] && ! command -v nvidia-smi >/dev/null; then
        install_driver
    elif has_graphics; then
        echo "The driver has its graphics libraries and X modules."
    elif [ -n "$package" ]; then
        add_graphics "$package" "$version"
    else
        fail "the driver came from NVIDIA's .run installer, without graphics. Run the installer of" \
            "the same version ($loaded) again without --no-opengl-files, or start from plain Ubuntu."
    fi
}

set_up_docker() {
    if ! command -v docker >/dev/null; then
        install_packages docker.io docker-compose-v2 docker-buildx
    elif docker compose version >/dev/null 2>&1; then
        echo "Docker and Compose are installed."
    elif [ -n "$(installed docker-ce)" ]; then
        install_packages docker-compose-plugin docker-buildx-plugin
    else
        install_packages docker-compose-v2 docker-buildx
    fi
    # Runs resume after a reboot only if Docker starts at boot, and not just when first asked.
    if ! systemctl is-enabled -q docker 2>/dev/null || ! systemctl is-active -q docker; then
        change systemctl enable --now docker
    fi
    if [ -n "$user" ] && [ "$user" != root ] && [[ " $(id -nG -- "$user") " != *" docker "* ]]; then
        change usermod -aG docker -- "$user"
    fi
}

set_up_toolkit() {
    local version
    version=$(installed nvidia-container-toolkit | cut -d' ' -f2)
    if [ -n "$version" ] && dpkg --compare-versions "$version" ge "$LEAST_TOOLKIT"; then
        echo "The container toolkit is $version."
    else
        # apt refuses a source that is listed twice with different keys.
        if ! grep -rqs "^[^#]*$TOOLKIT_SITE/stable/deb" "$root/etc/apt/sources.list.d"; then
            command -v curl >/dev/null || install_packages curl ca-certificates
            change curl -fsS --retry 5 -o "$root$TOOLKIT_KEY" "$TOOLKIT_SITE/gpgkey" ||
                fail "cannot fetch NVIDIA's key. Check the VM's way to the internet, then run this again."
            change write_lines /etc/apt/sources.list.d/nvidia-container-toolkit.list \
                "deb [signed-by=$TOOLKIT_KEY] $TOOLKIT_SITE/stable/deb/\$(ARCH) /"
            lists_are_fresh=no
        fi
        install_packages nvidia-container-toolkit
    fi
    if [[ $(docker info --format '{{json .Runtimes}}' 2>/dev/null) != *'"nvidia":'* ]]; then
        change nvidia-ctk runtime configure --runtime=docker
        change systemctl restart docker
    fi
}

# The driver creates /dev/nvidia-modeset only for a program that draws on the host, and toolkits
# 1.18 to 1.20.0 pass it to containers only if it exists. Vulkan needs it.
set_up_device_nodes() {
    [ ! -f "$root/etc/systemd/system/$NODES_UNIT" ] || return 0
    change write_lines "/etc/systemd/system/$NODES_UNIT" \
        "[Unit]" "Description=Create NVIDIA's control device nodes for containers" \
        "Before=docker.service nvidia-cdi-refresh.service" \
        "[Service]" "Type=oneshot" \
        "ExecStart=/usr/bin/nvidia-ctk system create-device-nodes --control-devices --load-kernel-modules" \
        "[Install]" "WantedBy=multi-user.target"
    change systemctl enable "$NODES_UNIT"
}

load_driver() {
    if [ ! -d "$root/sys/module/nvidia_modeset" ] || [ ! -d "$root/sys/module/nvidia_uvm" ]; then
        change modprobe -a nvidia nvidia_uvm nvidia_modeset || true
    fi
    [ "$dry_run" = yes ] || nvidia-smi -L || {
        echo "setup-vm: all is installed, but the driver is not running. Reboot." \
            "If nvidia-smi then still fails, look for NVRM in sudo dmesg." >&2
        exit 3
    }
    if [ "$driver_changed" = yes ] && [ -n "$(nvidia_devices 0x0680)" ]; then
        change systemctl start nvidia-fabricmanager
    fi
    if [ ! -e "$root/dev/nvidia-modeset" ]; then
        change nvidia-ctk system create-device-nodes --control-devices
    elif [ "$driver_changed" = no ]; then
        return 0
    fi
    # A stored CDI spec lists the driver's files and nodes as they were.
    for spec in /etc/cdi/nvidia.yaml /var/run/cdi/nvidia.yaml; do
        [ ! -f "$root$spec" ] || change nvidia-ctk cdi generate "--output=$spec"
    done
}

# In a function, so that under `ssh HOST sudo bash -s <setup-vm.sh` no command eats the script.
main() {
    while [ "$#" -gt 0 ]; do
        case $1:$# in
        --dry-run:*) dry_run=yes ;;
        --user:1 | --branch:1) fail "$1 needs a value." ;;
        --user:*) user=$2 && shift ;;
        --branch:*) branch=$2 && shift ;;
        *) fail "usage: sudo bash setup-vm.sh [--dry-run] [--user NAME] [--branch NUMBER]" ;;
        esac
        shift
    done
    [[ $branch =~ ^[0-9]{3}$ ]] || fail "--branch is a number such as 580."
    umask 022
    check_machine
    set_up_driver
    set_up_docker
    set_up_toolkit
    set_up_device_nodes
    load_driver
    if [ "$dry_run" = yes ]; then
        echo "That was a dry run: nothing was changed."
    else
        echo "This machine is ready for headlight."
    fi
}

main "$@" </dev/null
