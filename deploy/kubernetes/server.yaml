apiVersion: v1
kind: Namespace
metadata:
  name: fastcol
  labels:
    pod-security.kubernetes.io/enforce: privileged # the agent reads the host
---
apiVersion: v1
kind: Service
metadata:
  name: server
  namespace: fastcol
spec:
  selector:
    app.kubernetes.io/name: fastcol-server
  ports:
    - {name: agents, port: 7470}
    - {name: http, port: 7471}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: server
  namespace: fastcol
spec:
  serviceName: server
  replicas: 1 # a data folder has one server
  selector:
    matchLabels:
      app.kubernetes.io/name: fastcol-server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fastcol-server
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 180
      securityContext:
        runAsNonRoot: true
        runAsUser: 7470
        fsGroup: 7470
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: fastcol:0.1.0
          args: [server, --listen=0.0.0.0:7470, --http=0.0.0.0:7471, --auth]
          env:
            - {name: FASTCOL_DATA, value: /var/lib/fastcol/server}
          ports:
            - {name: agents, containerPort: 7470}
            - {name: http, containerPort: 7471}
          startupProbe: # after a crash it replays the journal first
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 10
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/fastcol}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec: # a block device or a local disk: the server refuses NFS
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 200Gi}
