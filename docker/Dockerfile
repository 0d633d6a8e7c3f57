# Build from the repository's root: docker build -f docker/Dockerfile -t gpu-farm .
# torch's wheels bring the CUDA libraries, and the NVIDIA container runtime brings the driver.
FROM python:3.12-slim-bookworm

# Triton and torch.compile build small C and C++ files as they run.
RUN apt-get update && apt-get install -y --no-install-recommends gcc g++ && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 1000 farm && install -d -o farm -g farm /home/farm/.triton

# First and alone, so that a change to farm does not download them again.
ARG TORCH="torch>=2.11 triton>=3.6"
RUN pip install --no-cache-dir $TORCH

COPY pyproject.toml README.md /src/
COPY farm /src/farm
COPY workers /src/workers
COPY kernels /src/kernels
ARG EXTRA_PACKAGES=""
RUN pip install --no-cache-dir /src $EXTRA_PACKAGES && rm -rf /src

USER farm
WORKDIR /home/farm
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
HEALTHCHECK --interval=30s --timeout=15s --start-period=120s CMD ["farm", "workers", "check"]
ENTRYPOINT ["farm"]
CMD ["workers", "start", "--foreground"]
