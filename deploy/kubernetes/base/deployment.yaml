apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamnb
  labels: {app.kubernetes.io/name: streamnb}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: streamnb}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamnb}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9108"
    spec:
      # Time to finish a batch, have its messages acknowledged, commit, and leave the group.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: streamnb}
      initContainers:
        # numba uses compiled kernels only from a folder that it can write to.
        - name: kernels
          image: streamnb
          command: [cp, -R, /var/cache/streamnb/., /kernels]
          volumeMounts:
            - {name: kernels, mountPath: /kernels}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: worker
          image: streamnb
          args: [run]
          envFrom:
            # Keys such as STREAMNB_STORE__PASSWORD and STREAMNB_KAFKA__SASL_PASSWORD.
            - secretRef: {name: streamnb, optional: true}
          ports:
            - {name: metrics, containerPort: 9108}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            # A worker uses about one core. Its memory grows with the model.
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: config, mountPath: /etc/streamnb, readOnly: true}
            - {name: kernels, mountPath: /var/cache/streamnb}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: config
          configMap: {name: streamnb}
        - name: kernels
          emptyDir: {}
