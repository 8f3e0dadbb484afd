# Targets: `front` (no torch) and `worker`.
ARG BASE=python:3.11.14-slim-bookworm

FROM ${BASE} AS build
ENV PATH=/opt/samdino/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY docker/constraints.txt ./
RUN python3 -m venv /opt/samdino

FROM build AS build-front
COPY . .
RUN pip install --constraint constraints.txt .

FROM build AS build-worker
# torch comes first, in a layer that outlives changes to the source. With TORCH_INDEX empty it is the CUDA build.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# The versions are in the constraints file.
# hadolint ignore=DL3013
RUN pip install --constraint constraints.txt --no-deps ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch torchvision \
    && pip install --constraint constraints.txt torch torchvision
COPY . .
RUN pip install --constraint constraints.txt '.[worker]'

FROM ${BASE} AS runtime
RUN useradd --create-home --uid 10001 samdino && install --directory --owner samdino /home/samdino/.cache
ENV PATH=/opt/samdino/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/samdino

FROM runtime AS front
COPY --from=build-front /opt/samdino /opt/samdino
EXPOSE 9090
CMD ["samdino", "serve", "--host", "0.0.0.0"]

FROM runtime AS worker
COPY --from=build-worker /opt/samdino /opt/samdino
CMD ["samdino", "worker"]
