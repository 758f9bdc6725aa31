# For `adaptmt` itself and for KubeRay's nodes. It passes hadolint, and has never been built.
FROM python:3.14-slim

# KubeRay's probes call wget. Debian keeps only the newest version of a package, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*

# torch brings its own CUDA. --build-arg FAISS=gpu adds FAISS for GPUs.
ARG FAISS=cpu
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[${FAISS}]" \
    && useradd --create-home --uid 1000 adaptmt

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled

USER 1000
WORKDIR /home/adaptmt
RUN adaptmt init
CMD ["adaptmt", "--help"]
