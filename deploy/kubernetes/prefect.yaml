apiVersion: apps/v1
kind: Deployment
metadata: {name: prefect-server}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: featcore, role: prefect-server}
  template:
    metadata:
      labels: {app: featcore, role: prefect-server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would set DASK_ and PREFECT_ variables
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: prefect-server
          image: featcore
          command: [start.sh, prefect-server]
          envFrom:
            - configMapRef: {name: featcore}
            - secretRef: {name: featcore-env}
          env:
            - {name: PREFECT_HOME, value: /prefect}
            - {name: PREFECT_UI_API_URL, value: "http://127.0.0.1:4200/api"}  # through kubectl port-forward
          readinessProbe:
            httpGet: {path: /api/health, port: 4200}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: database, mountPath: /prefect}
      volumes:
        - {name: database, persistentVolumeClaim: {claimName: prefect-server}}
---
apiVersion: v1
kind: Service
metadata: {name: prefect-server}
spec:
  selector: {app: featcore, role: prefect-server}
  ports: [{port: 4200}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: prefect-server}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: prefect-worker}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: featcore, role: prefect-worker}
  template:
    metadata:
      labels: {app: featcore, role: prefect-worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would set DASK_ and PREFECT_ variables
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: prefect-worker
          image: featcore
          command: [start.sh, prefect-worker]
          envFrom:
            - configMapRef: {name: featcore}
            - secretRef: {name: featcore-env}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: job, mountPath: /job, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: featcore-tls, defaultMode: 0440}}
        - {name: job, configMap: {name: featcore-job}}
