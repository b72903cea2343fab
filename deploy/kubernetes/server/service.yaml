apiVersion: v1
kind: Service
metadata:
  name: streamnb-server
spec:
  selector: {app.kubernetes.io/name: streamnb-server}
  ports:
    - {name: http, port: 80, targetPort: http}
