apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamnb-server
  labels: {app.kubernetes.io/name: streamnb-server}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: streamnb-server}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamnb-server}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      # Time to leave the Service, and to finish the requests in hand.
      terminationGracePeriodSeconds: 45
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
            matchLabels: {app.kubernetes.io/name: streamnb-server}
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
        - name: server
          image: streamnb
          args: [serve]
          env:
            - {name: STREAMNB_SERVE__HOST, value: 0.0.0.0}
          lifecycle:
            # Requests go on arriving for a moment after a pod has been told to stop.
            preStop:
              exec: {command: [sleep, "5"]}
          envFrom:
            # It must have STREAMNB_SERVE__TOKEN.
            - secretRef: {name: streamnb}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            # A server uses about one core. Its memory grows with the model.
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
