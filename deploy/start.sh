#!/bin/sh
# Starts one service: start.sh dask-scheduler | dask-worker | prefect-server | prefect-worker [its own flags]
#
#   FEATCORE_TLS             the folder of certificates
#   FEATCORE_SCHEDULER       such as tls://scheduler:8786
#   FEATCORE_RUN_FILE        what the Prefect worker runs, and FEATCORE_CRON when (in UTC)
#   FEATCORE_HOST            where a scheduler or a server listens; by default, on this machine only
#   FEATCORE_WORKER_MEMORY   of each Dask worker, such as 2GiB; by default, one core's share of the machine's
#   PREFECT_API_AUTH_STRING  user:password, and PREFECT_API_URL the server
set -eu
role=${1:?name a service}
shift
host=${FEATCORE_HOST:-127.0.0.1}
export DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED=False

# Dask's HTTP port takes no certificate. So it has no pages, opens on loopback, and is closed by the preload.
start_dask() {
    export DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES='[]' DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'
    exec dask "$@" --protocol tls --no-dashboard --tls-ca-file "${FEATCORE_TLS:?}/ca.crt" \
        --tls-cert "$FEATCORE_TLS/tls.crt" --tls-key "$FEATCORE_TLS/tls.key" --dashboard-address 127.0.0.1:0 \
        --preload featpipe._cluster.no_http
}

case $role in
dask-scheduler)
    start_dask scheduler --host "$host" "$@"
    ;;
dask-worker)
    export MALLOC_MMAP_THRESHOLD_=8388608 MALLOC_TRIM_THRESHOLD_=33554432
    case ${FEATCORE_SCHEDULER:?} in
    *//127.* | *//localhost:*) set -- --host 127.0.0.1 "$@" ;;  # otherwise its TLS port is on every interface
    esac
    # Dask's own default is the container's memory divided by the cores of the whole host.
    start_dask worker "$FEATCORE_SCHEDULER" --nthreads 1 --memory-limit "${FEATCORE_WORKER_MEMORY:-auto}" "$@"
    ;;
prefect-server)
    export PREFECT_SERVER_API_AUTH_STRING="${PREFECT_API_AUTH_STRING:?}"
    exec prefect server start --host "$host" "$@"
    ;;
prefect-worker)
    : "${PREFECT_API_URL:?}" "${FEATCORE_RUN_FILE:?}" "${FEATCORE_SCHEDULER:?}"
    export FEATCORE_CRON="${FEATCORE_CRON:-0 2 * * *}"
    set -- worker start --pool featcore --type process --install-policy never "$@"
    prefect work-pool inspect featcore >/dev/null 2>&1 || prefect "$@" --run-once  # which makes the pool
    prefect --no-prompt deploy --prefect-file "$(dirname "$0")/prefect.yaml" --all
    exec prefect "$@"
    ;;
*)
    echo "start.sh: there is no service $role" >&2
    exit 2
    ;;
esac
