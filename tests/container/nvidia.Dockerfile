# The image under test, plus NVIDIA's real X driver and libraries at the paths where the container
# toolkit would mount them from a Debian host. For tests only: it is never pushed.
ARG DEBIAN_IMAGE=debian:trixie-slim
ARG HEADLIGHT_IMAGE

FROM ${DEBIAN_IMAGE} AS driver
WORKDIR /driver
RUN echo "deb http://deb.debian.org/debian trixie non-free" >/etc/apt/sources.list.d/non-free.list \
    && apt-get update \
    && apt-get download xserver-xorg-video-nvidia libnvidia-glcore libnvidia-eglcore \
        libnvidia-gpucomp libnvidia-glvkspirv libglx-nvidia0 libegl-nvidia0 \
    && for package in *.deb; do dpkg -x "$package" .; done

FROM ${HEADLIGHT_IMAGE}
COPY --from=driver /driver/usr/lib/nvidia /usr/lib/nvidia
COPY --from=driver /driver/usr/lib/x86_64-linux-gnu /opt/nvidia
RUN printf '/opt/nvidia\n/opt/nvidia/nvidia/current\n' >/etc/ld.so.conf.d/nvidia.conf && ldconfig
