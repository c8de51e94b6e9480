apiVersion: apps/v1
kind: Deployment
metadata:
  name: tenure-operator
  namespace: tenure-system
spec:
  replicas: 1
  # Without an election or shards, two pods would both reconcile every tenant.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: tenure-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tenure-operator
    spec:
      serviceAccountName: tenure-operator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: tenure-operator:dev
          args:
            - -kubeconfig=/etc/tenure-operator/kubeconfig
            - -selector=example.com/managed=true
            - -probes=:8081
            - -metrics=:8080
            - -max-bytes-per-tenant=128Mi
          # The components' flags use these, and so follow an overlay's namespace and prefix.
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: SERVICE_ACCOUNT
              valueFrom:
                fieldRef:
                  fieldPath: spec.serviceAccountName
            # The component finalizers turns this off, because it has the rights that finalizers need.
            - name: RECORDS_ONLY
              value: "true"
          ports:
            - name: metrics
              containerPort: 8080
            - name: probes
              containerPort: 8081
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: kubeconfig
              mountPath: /etc/tenure-operator
              readOnly: true
      volumes:
        - name: kubeconfig
          configMap:
            name: tenure-operator-kubeconfig
