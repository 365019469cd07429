# PyTorch's wheels bring the CUDA libraries, and the NVIDIA runtime brings the driver's.
FROM python:3.14-slim
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

COPY . /opt/source
RUN pip install --no-cache-dir "/opt/source[cuda13]"

# Any user may make caches here, since --user can name one that has no home.
RUN useradd --uid 10001 --no-create-home gait && install -d -m 1777 /cache /data
ENV HOME=/cache USER=gait GAITTORCH_CACHE=/cache/gaittorch CUPY_CACHE_DIR=/cache/cupy \
    NUMBA_CACHE_DIR=/cache/numba MPLCONFIGDIR=/cache/matplotlib
USER 10001
WORKDIR /data
ENTRYPOINT ["gaittorch"]
CMD ["--help"]
