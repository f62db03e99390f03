# From the repository's root: docker build -f deploy/Dockerfile -t featcore .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
COPY . /source
RUN python3 -m venv /opt/featcore \
    && /opt/featcore/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[s3]'

FROM ${BASE}
COPY --from=build /opt/featcore /opt/featcore
COPY deploy/start.sh deploy/prefect.yaml /opt/featcore/bin/
# Any user can run it: all that it writes, but for a run's output, goes to /tmp.
ENV PATH=/opt/featcore/bin:$PATH HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba PREFECT_UI_STATIC_DIRECTORY=/tmp/ui \
    PYTHONUNBUFFERED=1
USER 1000:1000
WORKDIR /tmp
CMD ["featcore", "--help"]
