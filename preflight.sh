#!/bin/sh
# Checks this host, then runs `headlight preflight` in the container. Needs only a shell and Docker.
# Usage: ./preflight.sh [--no-require-gpu] [--report FILE] [other options of headlight preflight]
#        ./preflight.sh --cuda-build    prints the build of torch that fits this machine's GPUs
set -u
started_in=$PWD
cd "$(dirname "$0")" || exit 1

REGISTER='sudo nvidia-ctk runtime configure --runtime=docker && sudo systemctl restart docker'
TOOLKIT_GUIDE=https://docs.nvidia.com/datacenter/cloud-native/container-toolkit/latest/install-guide.html
CREATE_NODES='sudo nvidia-ctk system create-device-nodes --control-devices --load-kernel-modules'
root=${PREFLIGHT_ROOT:-} # the tests' stand-in for /
failures=0
rows=
report=
driver=
gpus=0
use_gpu=yes
# WSL2 keeps nvidia-smi off the PATH of sudo and of ssh sessions.
[ ! -d "$root/usr/lib/wsl/lib" ] || PATH=$PATH:$root/usr/lib/wsl/lib

# A value from the environment, else from .env, else the default. .env is read, never run.
setting() {
    value=$(printenv "$1") ||
        value=$(sed -n "s/^$1=//p" .env 2>/dev/null | tail -n 1 |
            sed -e 's/[[:space:]]\{1,\}#.*//' -e 's/[[:space:]]*$//' -e "s/^[\"']\(.*\)[\"']$/\1/")
    printf '%s\n' "${value:-$2}"
}

# row NAME RESULT SAW [FIX]. On stderr, which leaves stdout to --json.
row() {
    text=$(printf '%-20s %-7s %s' "$1" "$2" "$3" && [ "$#" -ge 4 ] && printf '\n    Fix: %s' "$4")
    printf '%s\n' "$text" >&2
    rows="$rows$text
"
    [ "$2" != failed ] || failures=$((failures + 1))
}

# A wedged driver or daemon hangs its tools.
briefly() {
    if command -v timeout >/dev/null; then timeout -k 1 15 "$@"; else "$@"; fi
}

first_line() {
    printf '%s\n' "${1:-no answer}" | head -n 1
}

on_wsl2() {
    [ -e "$root/dev/dxg" ]
}

# Docker Desktop has its own toolkit, in a virtual machine of its own.
on_docker_desktop() {
    on_wsl2 && briefly docker info --format '{{.OperatingSystem}}' 2>/dev/null | grep -q 'Docker Desktop'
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
    if [ -z "$driver" ]; then
        row driver failed "$(first_line "$seen")" "Look for NVRM in sudo dmesg, then reboot."
        return 1
    fi
    gpus=$(printf '%s\n' "$seen" | grep -c .)
    row driver passed "$(first_line "$seen")"
}

# Sets cuda to $1, or to the build of torch that fits the GPUs. On failure, sets reason. The rule
# is that of xorg/headlight_xorg/gpu/cuda_builds.py.
choose_cuda_build() {
    cuda=$1 needs_cu126=0 needs_cu130=0 total=0 version=
    for gpu in $(briefly nvidia-smi --query-gpu=compute_cap,driver_version --format=csv,noheader 2>/dev/null |
        sed -n 's/^ *\([0-9]\{1,\}\)\.\([0-9]\), *\([0-9]\{1,\}\)\..*/\1\2:\3/p'); do
        total=$((total + 1)) version=${gpu#*:}
        [ "${gpu%:*}" -ge 75 ] || needs_cu126=$((needs_cu126 + 1))
        [ "${gpu%:*}" -lt 100 ] || needs_cu130=$((needs_cu130 + 1))
    done
    # A driver too old to tell the compute capability still has a version.
    version=${version:-${driver%%.*}}
    case $cuda:$needs_cu126:$needs_cu130 in
    :*:0) cuda=cu126 ;;
    :0:*) cuda=cu130 ;;
    :*)
        reason="No one build of torch serves all of these GPUs. Set HEADLIGHT_CUDA in .env to cu126 for the older ones or cu130 for the newer."
        return 1
        ;;
    *:0:0) ;;
    "cu126:0:$total" | "cu130:$total:0")
        reason="torch's $cuda build has no kernels for this GPU. Remove HEADLIGHT_CUDA from .env, and it is chosen for you."
        return 1
        ;;
    esac
    case $cuda in cu13*) min_driver=580 ;; *) min_driver=525 ;; esac
    reason="Upgrade the driver: torch's $cuda build needs $min_driver or newer."
    [ "${version:-$min_driver}" -ge "$min_driver" ]
}

check_cuda_build() {
    if choose_cuda_build "$wanted_cuda"; then
        row "CUDA build" passed "$cuda"
    else
        row "CUDA build" failed "${cuda:-none} with driver $driver" "$reason"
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
    if on_wsl2; then
        if [ -e "$root/usr/lib/wsl/lib/libd3d12.so" ]; then
            row WSL2 passed "OpenGL goes through Direct3D 12. Use docker-compose.wsl.yml"
        else
            row WSL2 warned "no /usr/lib/wsl/lib/libd3d12.so, so nothing can render on the GPU" \
                "In Windows, run wsl --update and wsl --shutdown."
        fi
        return
    fi
    if [ -e "$root/dev/nvidia-modeset" ]; then
        row "modeset node" passed /dev/nvidia-modeset
    else
        row "modeset node" warned "/dev/nvidia-modeset is missing, and Vulkan needs it" \
            "$CREATE_NODES. scripts/setup-vm.sh arranges that for each boot."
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
            "Upgrade nvidia-container-toolkit to 1.20 or newer: $TOOLKIT_GUIDE"
    elif [ "${version%%.*}" -le 1 ] && [ "${minor%%.*}" -lt 20 ] && [ "$gpus" -gt 1 ]; then
        row "container toolkit" warned "$version can break Vulkan in a container that gets only some of the GPUs" \
            "Upgrade nvidia-container-toolkit to 1.20 or newer: $TOOLKIT_GUIDE"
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

# The image that Compose would build.
build_image() {
    printf '\nBuilding %s for %s, which takes some minutes the first time.\n' "$image" "$cuda" >&2
    docker build --build-arg "CUDA=$cuda" --tag "$image" \
        --build-arg "VIRTUALGL=$(setting HEADLIGHT_VIRTUALGL '')" \
        --build-arg "PIP_PACKAGES=$(setting HEADLIGHT_PIP_PACKAGES '')" \
        --build-arg "APT_PACKAGES=$(setting HEADLIGHT_APT_PACKAGES '')" . >&2
}

run_in_container() {
    set -- "$image" headlight preflight "$@"
    if [ "$use_gpu" = yes ]; then
        if on_wsl2; then
            set -- --gpus all --device /dev/dxg -v /usr/lib/wsl:/usr/lib/wsl:ro "$@"
        else
            set -- --runtime nvidia "$@"
        fi
        set -- -e "NVIDIA_VISIBLE_DEVICES=$(setting HEADLIGHT_VISIBLE_GPUS all)" \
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

# The report is the host's rows and then the container's own, so its option stays out here.
previous='' for_player=no
for argument in "$@"; do
    shift
    case $for_player:$previous:$argument in
    no:--report:*) report=$argument ;;
    no:*:--report) ;;
    no:*:--report=*) report=${argument#*=} ;;
    no:*:--cuda-build)
        choose_cuda_build "$(setting HEADLIGHT_CUDA '')" && echo "$cuda" && exit 0
        echo "$reason" >&2
        exit 1
        ;;
    no:*:-h | no:*:--help)
        sed -n '2,4s/^# //p' preflight.sh
        exit 0
        ;;
    *) set -- "$@" "$argument" ;;
    esac
    [ "$for_player:$argument" != no:--no-require-gpu ] || use_gpu=no
    [ "$argument" != --env-args ] || for_player=yes
    previous=$argument
done
if [ "$for_player:$previous" = no:--report ]; then
    echo "--report needs the name of a file." >&2
    exit 2
fi
image=$(setting HEADLIGHT_IMAGE headlight:latest)
wanted_cuda=$(setting HEADLIGHT_CUDA '')
cuda=${wanted_cuda:-cu126}

have_docker=no
check_docker && have_docker=yes
if [ "$use_gpu" = yes ]; then
    check_driver && check_cuda_build && check_graphics_files
    if [ "$have_docker" = yes ] && on_docker_desktop; then
        row "container toolkit" passed "Docker Desktop's"
    else
        check_toolkit
        [ "$have_docker" = no ] || on_wsl2 || check_runtime
    fi
fi
if [ -n "$report" ]; then
    case $report in -) report=/dev/stdout ;; /*) ;; *) report=$started_in/$report ;; esac
    printf '# The host\n\n~~~\n%s\n%s~~~\n\n' "$(uname -srm)" "$rows" >"$report" || exit 1
    set -- --report - "$@"
fi
if [ "$failures" -gt 0 ]; then
    printf '\nTraining cannot start. Fix the host, then run this again.\n' >&2
    [ "$use_gpu" = no ] || on_wsl2 || echo "On Ubuntu, sudo scripts/setup-vm.sh installs what is missing." >&2
    exit 1
fi

newly_chosen=no
[ "$cuda" = "${wanted_cuda:-cu126}" ] || newly_chosen=yes
# Our own image, if it is here already, has the default build. One of the user's is left alone.
if [ "$newly_chosen:$image" = yes:headlight:latest ] || ! docker image inspect "$image" >/dev/null 2>&1; then
    build_image || exit 1
fi
if [ "$newly_chosen" = yes ]; then
    echo "This GPU needs the $cuda build. Adding HEADLIGHT_CUDA=$cuda to .env, for Compose." >&2
    printf '\nHEADLIGHT_CUDA=%s\n' "$cuda" >>.env || exit 1
fi
echo >&2
errors=$(mktemp) || exit 1
trap 'rm -f "$errors"' EXIT
trap 'exit 130' INT TERM
if [ -n "$report" ]; then
    run_in_container "$@" 2>"$errors" >>"$report"
    code=$?
    [ "$code" -lt 125 ] || cat "$errors" >>"$report"
    echo "The results are in $report. Read it before you send it." >&2
else
    run_in_container "$@" 2>"$errors"
    code=$?
fi
cat "$errors" >&2
# These codes are Docker's own. The image can explain them even where it cannot have the GPU.
if [ "$code" -ge 125 ] && [ -s "$errors" ]; then
    docker run --rm -i --network none -e NVIDIA_VISIBLE_DEVICES=void "$image" \
        headlight explain - <"$errors" >&2
fi
exit "$code"
