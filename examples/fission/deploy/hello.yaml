# A function and its route: kubectl apply -n TENANT -f hello.yaml
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hello
spec:
  environment: {name: go, namespace: ""}
  package: {}
  InvokeStrategy:
    StrategyType: execution
    ExecutionStrategy: {ExecutorType: poolmgr}
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: hello
spec:
  prefix: /hello
  methods: [GET]
  functionref: {type: name, name: hello}
