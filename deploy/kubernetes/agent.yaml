apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
  namespace: fastcol
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fastcol-agent
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fastcol-agent
    spec:
      # Both come with NVIDIA's GPU Operator.
      runtimeClassName: nvidia
      nodeSelector:
        nvidia.com/gpu.present: "true"
        # By this label the operator takes the agent off a node while it upgrades the driver.
        # Before GPU Operator 26.7 no node has it, and no pod would start: take it out there.
        nvidia.com/gpu.deploy.client: "true"
      tolerations:
        - operator: Exists # a tainted node is the one to watch
      hostPID: true # NVML names processes by the host's ids
      hostNetwork: true # for the NICs' counters
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: agent
          image: fastcol:0.1.0
          args:
            - agent
            - --server=server.fastcol.svc:7470
            - --token-file=/run/secrets/fastcol/token
            - --state=/var/lib/fastcol/agent
            - --host-root=/host
          env:
            - name: FASTCOL_HOST
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
          resources: # no limit on CPU: a throttled thread may hold the driver's locks
            requests: {cpu: 10m, memory: 96Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsUser: 0 # for the kubelet's socket
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # Other users' files and processes; and what NVIDIA's runtime asks of a MIG monitor.
              add: [DAC_READ_SEARCH, SYS_PTRACE, SYS_ADMIN]
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /var/lib/fastcol/agent}
            - {name: token, mountPath: /run/secrets/fastcol, readOnly: true}
      volumes:
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/fastcol/agent, type: DirectoryOrCreate}}
        - {name: token, secret: {secretName: agent-token, defaultMode: 0400}}
