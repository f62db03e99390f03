# `start.sh prefect-worker` registers this. Add an entry for each further run file.
name: featcore
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /tmp
deployments:
  - name: scheduled
    entrypoint: featflows.flow.run_flow
    parameters:
      run_file: "{{ $FEATCORE_RUN_FILE }}"
      scheduler: "{{ $FEATCORE_SCHEDULER }}"
    schedules:
      - cron: "{{ $FEATCORE_CRON }}"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW  # a run that is due while another goes on is dropped, so none pile up
    work_pool:
      name: featcore
