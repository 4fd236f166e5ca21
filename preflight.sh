#!/bin/sh
# Checks this host, then runs `headlight preflight` in the container. Needs only a shell and Docker.
# Usage: ./preflight.sh [--no-require-gpu] [other options of headlight preflight]
set -u
cd "$(dirname "$0")" || exit 1

REGISTER='sudo nvidia-ctk runtime configure --runtime=docker && sudo systemctl restart docker'
TOOLKIT_GUIDE=https://docs.nvidia.com/datacenter/cloud-native/container-toolkit/latest/install-guide.html
failures=0
driver=
use_gpu=yes

# A value from the environment, else from .env, else the default. .env is read, never run.
setting() {
    value=$(printenv "$1") ||
        value=$(sed -n "s/^$1=//p" .env 2>/dev/null | tail -n 1 |
            sed -e 's/[[:space:]]\{1,\}#.*//' -e 's/[[:space:]]*$//' -e "s/^[\"']\(.*\)[\"']$/\1/")
    printf '%s\n' "${value:-$2}"
}

# row NAME RESULT SAW [FIX]. On stderr, which leaves stdout to --json.
row() {
    printf '%-20s %-7s %s\n' "$1" "$2" "$3" >&2
    [ "$#" -lt 4 ] || printf '    Fix: %s\n' "$4" >&2
    [ "$2" != failed ] || failures=$((failures + 1))
}

# A wedged driver or daemon hangs its tools.
briefly() {
    if command -v timeout >/dev/null; then timeout -k 1 15 "$@"; else "$@"; fi
}

first_line() {
    printf '%s\n' "${1:-no answer}" | head -n 1
}

check_docker() {
    if ! command -v docker >/dev/null; then
        row Docker failed "not installed" "Follow https://docs.docker.com/engine/install/"
    elif seen=$(briefly docker version --format '{{.Server.Version}}' 2>&1); then
        row Docker passed "$seen"
        return 0
    else
        row Docker failed "$(printf '%s\n' "$seen" | tail -n 1)" \
            "sudo systemctl start docker && sudo usermod -aG docker \$USER, then log in again."
    fi
    return 1
}

check_driver() {
    if ! command -v nvidia-smi >/dev/null; then
        row driver failed "nvidia-smi is not installed" \
            "Install NVIDIA's full driver, not a headless one, and reboot. With no GPU, pass --no-require-gpu."
        return 1
    fi
    if ! seen=$(briefly nvidia-smi --query-gpu=driver_version,name --format=csv,noheader 2>&1); then
        case $seen in
        *"version mismatch"*) fix="The driver was upgraded while loaded. Reboot." ;;
        *"couldn't communicate"*) fix="The kernel module is not loaded. Run sudo modprobe nvidia, or reinstall the driver and reboot." ;;
        *) fix="Look for NVRM in sudo dmesg, then reboot." ;;
        esac
        row driver failed "$(first_line "$seen")" "$fix"
        return 1
    fi
    driver=$(printf '%s\n' "$seen" | sed -n 's/^\([0-9]\{1,\}\.[0-9.]*\),.*/\1/p' | head -n 1)
    case $cuda in cu13*) least=580 ;; *) least=525 ;; esac
    if [ -z "$driver" ]; then
        row driver failed "$(first_line "$seen")" "Look for NVRM in sudo dmesg, then reboot."
        return 1
    elif [ "${driver%%.*}" -lt "$least" ]; then
        row driver failed "$driver" "Upgrade the driver: torch's $cuda build needs $least or newer."
    else
        row driver passed "$(first_line "$seen")"
    fi
}

# How to add the graphics half of the driver, at exactly the version that is running.
graphics_fix() {
    # shellcheck disable=SC2016 # dpkg-query expands these
    installed=$(dpkg-query -W -f '${db:Status-Abbrev}${Package} ${Version}\n' 'libnvidia-compute-*' 2>/dev/null |
        sed -n 's/^[ih]i libnvidia-compute-//p' | head -n 1)
    if [ -n "$installed" ]; then
        branch=${installed% *} version=${installed#* }
        echo "sudo apt-get install --no-install-recommends libnvidia-gl-$branch=$version xserver-xorg-video-nvidia-$branch=$version"
    else
        echo "Install the OpenGL libraries and the X driver of version $driver; run NVIDIA's installer without --no-opengl-files."
    fi
    echo "         If you use CDI, then run: sudo nvidia-ctk cdi generate --output=/var/run/cdi/nvidia.yaml"
}

find_x_module() {
    {
        printenv HEADLIGHT_X_MODULE_PATH | tr : '\n'
        printf '%s\n' /usr/lib/*-linux-gnu/nvidia /usr/lib/*-linux-gnu/xorg /usr/lib/nvidia \
            /usr/lib64/nvidia /usr/lib/xorg /usr/lib64/xorg /usr/X11R6 /usr/local/nvidia
    } | while IFS= read -r folder; do
        [ ! -d "$folder" ] || find -L "$folder" -type f -name "$1" 2>/dev/null
    done | head -n 1
}

check_graphics_files() {
    if [ -e /dev/dxg ]; then
        row WSL2 warned "there is no NVIDIA X driver under WSL2" \
            "Run headlight outside Docker with --display host, or accept --display software."
        return
    fi
    if PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>/dev/null | grep -q 'libGLX_nvidia\.so\.0'; then
        row "graphics libraries" passed libGLX_nvidia.so.0
    else
        row "graphics libraries" warned "no libGLX_nvidia.so.0: a compute-only driver cannot render" "$(graphics_fix)"
    fi
    x_driver=$(find_x_module nvidia_drv.so)
    if [ -n "$x_driver" ] && [ -n "$(find_x_module 'libglxserver_nvidia.so*')" ]; then
        row "X modules" passed "$x_driver"
    else
        row "X modules" warned "nvidia_drv.so or libglxserver_nvidia.so is missing, so Xorg cannot use the GPU" "$(graphics_fix)"
    fi
}

check_toolkit() {
    version=$(briefly nvidia-ctk --version 2>/dev/null |
        sed -n 's/.*version \([0-9]\{1,\}\.[0-9]\{1,\}\.[0-9]\{1,\}\).*/\1/p' | head -n 1)
    minor=${version#*.}
    if [ -z "$version" ]; then
        row "container toolkit" failed "nvidia-ctk is not installed" "Follow $TOOLKIT_GUIDE"
    elif [ "${version%%.*}" -le 1 ] && [ "${minor%%.*}" -lt 16 ]; then
        row "container toolkit" warned "$version may not find the X modules" \
            "Upgrade nvidia-container-toolkit to 1.16 or newer: $TOOLKIT_GUIDE"
    else
        row "container toolkit" passed "$version"
    fi
}

check_runtime() {
    if briefly docker info --format '{{json .Runtimes}}' 2>/dev/null | grep -q '"nvidia":'; then
        row "nvidia runtime" passed registered
    else
        row "nvidia runtime" failed "not registered with Docker" "$REGISTER"
    fi
}

absolute() {
    case $1 in /*) printf '%s\n' "$1" ;; *) printf '%s\n' "$PWD/$1" ;; esac
}

run_in_container() {
    set -- "$image" headlight preflight "$@"
    if [ "$use_gpu" = yes ]; then
        set -- --runtime nvidia -e "NVIDIA_VISIBLE_DEVICES=$(setting HEADLIGHT_VISIBLE_GPUS all)" \
            -e HEADLIGHT_REQUIRE_GPU=1 -e "HEADLIGHT_DISPLAY=$(setting HEADLIGHT_DISPLAY auto)" \
            -e "HEADLIGHT_GPUS=$(setting HEADLIGHT_GPUS '')" "$@"
    else
        set -- -e NVIDIA_VISIBLE_DEVICES=void -e HEADLIGHT_DISPLAY=xorg-dummy "$@"
    fi
    [ ! -t 1 ] || set -- --tty "$@"
    docker run --rm --init --network none --shm-size "$(setting HEADLIGHT_SHM_SIZE 2g)" \
        -e "HEADLIGHT_USER=$(setting HEADLIGHT_USER '')" \
        -v "$(absolute "$(setting HEADLIGHT_BUILDS builds)"):/work/builds" \
        -v "$(absolute "$(setting HEADLIGHT_CONFIGS configs)"):/work/configs:ro" \
        -v "$(absolute "$(setting HEADLIGHT_RESULTS results)"):/work/results" "$@"
}

for argument in "$@"; do
    case $argument in
    --no-require-gpu) use_gpu=no ;;
    --env-args) break ;;
    -h | --help)
        sed -n '2,3s/^# //p' preflight.sh
        exit 0
        ;;
    esac
done
image=$(setting HEADLIGHT_IMAGE headlight:latest)
cuda=$(setting HEADLIGHT_CUDA cu126)

have_docker=no
check_docker && have_docker=yes
if [ "$use_gpu" = yes ]; then
    check_driver && check_graphics_files
    check_toolkit
    [ "$have_docker" = no ] || check_runtime
fi
if [ "$failures" -gt 0 ]; then
    printf '\nTraining cannot start. Mend the host, then run this again.\n' >&2
    [ "$use_gpu" = no ] || echo "On Ubuntu, sudo scripts/setup-vm.sh installs what is missing." >&2
    exit 1
fi

if ! docker image inspect "$image" >/dev/null 2>&1; then
    printf '\nBuilding %s, which takes some minutes the first time.\n' "$image" >&2
    docker build --build-arg "CUDA=$cuda" --tag "$image" . >&2 || exit 1
fi
echo >&2
errors=$(mktemp) || exit 1
trap 'rm -f "$errors"' EXIT
trap 'exit 130' INT TERM
run_in_container "$@" 2>"$errors"
code=$?
cat "$errors" >&2
# These codes are Docker's own. The image can explain them even where it cannot have the GPU.
if [ "$code" -ge 125 ] && [ -s "$errors" ]; then
    docker run --rm -i --network none -e NVIDIA_VISIBLE_DEVICES=void "$image" \
        headlight explain - <"$errors" >&2
fi
exit "$code"
