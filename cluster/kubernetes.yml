# Three nodes as a StatefulSet. It has not been run on Kubernetes; the image and its variables are tested with Compose.
#
#   kubectl create secret generic quorun --from-literal=secret=$(openssl rand -hex 32)
#   kubectl apply --filename kubernetes.yml
#   kubectl exec quorun-0 -- quorun node profile > admin.toml
apiVersion: v1
kind: Service
metadata: { name: quorun }
spec:
  clusterIP: None
  # No node is ready before they have found each other.
  publishNotReadyAddresses: true
  selector: { app: quorun }
  ports:
    - { name: quorun, port: 7400 }
    - { name: https, port: 7401 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: quorun }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: quorun } }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: quorun }
spec:
  serviceName: quorun
  replicas: 3
  podManagementPolicy: Parallel
  selector: { matchLabels: { app: quorun } }
  template:
    metadata: { labels: { app: quorun } }
    spec:
      # Kubernetes would set QUORUN_PORT and the like for the service.
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, fsGroup: 7400, fsGroupChangePolicy: OnRootMismatch }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: { matchLabels: { app: quorun } }
      containers:
        - name: quorun
          image: quorun # Where you have pushed it
          env:
            - name: QUORUN_NODES
              value: quorun-0=quorun-0.quorun:7400,quorun-1=quorun-1.quorun:7400,quorun-2=quorun-2.quorun:7400
            - name: QUORUN_PEER_SECRET
              valueFrom: { secretKeyRef: { name: quorun, key: secret } }
          startupProbe: { httpGet: { path: /healthz, port: 7401, scheme: HTTPS }, periodSeconds: 2, failureThreshold: 300 }
          livenessProbe: { httpGet: { path: /healthz, port: 7401, scheme: HTTPS }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: 7401, scheme: HTTPS }, timeoutSeconds: 5 }
          resources: { requests: { cpu: 500m, memory: 512Mi } }
          volumeMounts: [{ name: data, mountPath: /data }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 20Gi } } }
