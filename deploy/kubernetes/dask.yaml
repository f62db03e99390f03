apiVersion: apps/v1
kind: Deployment
metadata: {name: dask-scheduler}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: featcore, role: dask-scheduler}
  template:
    metadata:
      labels: {app: featcore, role: dask-scheduler}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would set DASK_ and PREFECT_ variables
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: dask-scheduler
          image: featcore
          command: [start.sh, dask-scheduler]
          envFrom:
            - configMapRef: {name: featcore}
            - secretRef: {name: featcore-env}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: featcore-tls, defaultMode: 0440}}
---
apiVersion: v1
kind: Service
metadata: {name: dask-scheduler}
spec:
  selector: {app: featcore, role: dask-scheduler}
  ports: [{port: 8786}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dask-worker}
spec:
  replicas: 4
  selector:
    matchLabels: {app: featcore, role: dask-worker}
  template:
    metadata:
      labels: {app: featcore, role: dask-worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would set DASK_ and PREFECT_ variables
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: dask-worker
          image: featcore
          command: [start.sh, dask-worker]
          env:
            - name: FEATCORE_WORKER_MEMORY
              valueFrom:
                resourceFieldRef: {resource: limits.memory}
          envFrom:
            - configMapRef: {name: featcore}
            - secretRef: {name: featcore-env}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: featcore-tls, defaultMode: 0440}}
