# PyTorch's wheels bring the CUDA libraries, so the smallest base will do.
FROM nvidia/cuda:13.0.2-base-ubuntu24.04

RUN apt-get update \
    && apt-get install -y --no-install-recommends python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/venv/bin:$PATH
COPY . /opt/source
# CuPy must be built for the same CUDA as PyTorch, so the wheel chooses the extra.
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir /opt/source \
    && cuda="$(python -c 'import torch; print(torch.version.cuda.split(".")[0])')" \
    && pip install --no-cache-dir "/opt/source[cuda${cuda}]"

# Any user may make caches here, since --user can name one that has no home.
RUN useradd --uid 10001 --no-create-home gait && install -d -m 1777 /cache /data
ENV HOME=/cache USER=gait GAITTORCH_CACHE=/cache/gaittorch CUPY_CACHE_DIR=/cache/cupy \
    MPLCONFIGDIR=/cache/matplotlib
USER 10001
WORKDIR /data
ENTRYPOINT ["gaittorch"]
CMD ["--help"]
