# Set the images to your registry's, add S3's variables to deploy/secrets/env, and then:
#
#   kubectl create secret generic featcore-tls --from-file deploy/secrets/tls
#   kubectl create secret generic featcore-env --from-env-file deploy/secrets/env
#   kubectl create configmap featcore-job --from-file run.toml    # whose source and output are URLs
#   kubectl apply -f deploy/kubernetes
apiVersion: v1
kind: ConfigMap
metadata: {name: featcore}
data:
  FEATCORE_HOST: 0.0.0.0
  FEATCORE_TLS: /tls
  FEATCORE_SCHEDULER: tls://dask-scheduler:8786
  FEATCORE_RUN_FILE: /job/run.toml
  FEATCORE_CRON: 0 2 * * *
  PREFECT_API_URL: http://prefect-server:4200/api
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: featcore}
spec:
  podSelector:
    matchLabels: {app: featcore}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: featcore}
