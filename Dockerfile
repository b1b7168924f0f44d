# A Dataflow worker. Its Python and Beam must be the launcher's.
# For GPU workers: docker build --build-arg EXTRAS=gcp,cuda .
ARG PYTHON=3.11
ARG BEAM=2.79.0
FROM apache/beam_python${PYTHON}_sdk:${BEAM} AS beam

FROM python:${PYTHON}-slim
ARG EXTRAS=gcp
COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[${EXTRAS}]" && rm -r /src
ENV ORT_DISABLE_TELEMETRY=1 \
    RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1 \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 && rm -r /var/lib/apt/lists
ENTRYPOINT ["/opt/apache/beam/boot"]
