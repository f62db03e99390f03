# deploy/make-secrets.sh
# FEATCORE_FOLDER=/srv/job FEATCORE_USER=$(id -u):$(id -g) docker compose -f deploy/compose.yaml up --detach
#
# The folder holds run.toml, and its source and output unless they are URLs. Put S3's variables in secrets/env.
# FEATCORE_WORKERS is the number of Dask workers, and FEATCORE_WORKER_GIB the memory of each.
name: featcore

x-service: &service
  image: featcore
  pull_policy: never
  user: ${FEATCORE_USER:?the owner of the secrets and the folder, as uid:gid}
  init: true
  restart: unless-stopped  # a Dask worker ends when its scheduler does
  env_file: secrets/env
  environment: &environment
    FEATCORE_HOST: 0.0.0.0
    FEATCORE_TLS: /tls
    FEATCORE_SCHEDULER: tls://dask-scheduler:8786
    FEATCORE_RUN_FILE: /job/run.toml
    FEATCORE_CRON: ${FEATCORE_CRON:-0 2 * * *}
    PREFECT_API_URL: http://prefect-server:4200/api
  volumes:
    - ./secrets/tls:/tls:ro
    - ${FEATCORE_FOLDER:?the folder with run.toml}:/job

services:
  prefect-server:
    <<: *service
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command: [start.sh, prefect-server]
    environment:
      FEATCORE_HOST: 0.0.0.0
      PREFECT_HOME: /job/.prefect
      PREFECT_UI_API_URL: http://127.0.0.1:4200/api
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 10s
      start_period: 2m

  prefect-worker:
    <<: *service
    command: [start.sh, prefect-worker]
    depends_on:
      prefect-server: {condition: service_healthy}

  dask-scheduler:
    <<: *service
    command: [start.sh, dask-scheduler]

  dask-worker:
    <<: *service
    command: [start.sh, dask-worker]
    environment:
      <<: *environment
      FEATCORE_WORKER_MEMORY: ${FEATCORE_WORKER_GIB:-2}GiB
    depends_on: [dask-scheduler]
    deploy:
      replicas: ${FEATCORE_WORKERS:-2}
      resources:
        limits:
          memory: ${FEATCORE_WORKER_GIB:-2}g
