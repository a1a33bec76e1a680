# Build and push the Dockerfile's two targets, and name them below. Then make the Secret `clickprior` with
# CLICKPRIOR_API_KEY, CLICKPRIOR_REDIS_URL, CLICKPRIOR_MODEL_STORE (s3://…), CLICKPRIOR_EVENT_LOG (s3://…)
# and the AWS_* credentials. The history is kept under the event log's URL. Redis may have `appendfsync everysec`.
apiVersion: apps/v1
kind: Deployment
metadata: { name: clickprior }
spec:
  replicas: 2
  selector: { matchLabels: { app: clickprior } }
  template:
    metadata: { labels: { app: clickprior } }
    spec:
      securityContext: { runAsNonRoot: true }
      containers:
        - name: service
          image: clickprior-serving
          args: [serve, --host, 0.0.0.0, --port, "8000"]
          envFrom: [{ secretRef: { name: clickprior } }]
          ports: [{ containerPort: 8000 }]
          resources: { requests: { cpu: "1", memory: 1Gi }, limits: { memory: 2Gi } }
          startupProbe: { httpGet: { path: /healthz, port: 8000 }, periodSeconds: 2, failureThreshold: 90 }
          readinessProbe: { httpGet: { path: /readyz, port: 8000 }, periodSeconds: 2 }
          livenessProbe: { httpGet: { path: /healthz, port: 8000 }, timeoutSeconds: 5 }
          lifecycle: { preStop: { exec: { command: [sleep, "5"] } } } # until traffic has been routed away
      enableServiceLinks: false # or Kubernetes sets CLICKPRIOR_PORT itself
---
apiVersion: v1
kind: Service
metadata: { name: clickprior }
spec:
  selector: { app: clickprior }
  ports: [{ port: 8000 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: clickprior-backfill }
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector: { matchLabels: { app: clickprior-backfill } }
  template:
    metadata: { labels: { app: clickprior-backfill } }
    spec:
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true }
      containers:
        - name: backfill
          image: clickprior-serving
          args: [backfill, --every, 1m]
          envFrom: [{ secretRef: { name: clickprior } }]
          resources: { requests: { cpu: "1", memory: 4Gi } }
---
apiVersion: batch/v1
kind: CronJob
metadata: { name: clickprior-retrain }
spec:
  schedule: "@hourly"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          securityContext: { runAsNonRoot: true }
          containers:
            - name: retrain
              image: clickprior-training
              args: [retrain]
              envFrom: [{ secretRef: { name: clickprior } }]
              resources: { requests: { cpu: "2", memory: 4Gi } }
