# Work for each of the six components: kubectl apply -n TENANT -f hello.yaml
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
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: report
spec:
  environment: {name: go, namespace: ""}
  package: {}
  idletimeout: 5
  InvokeStrategy:
    StrategyType: execution
    ExecutionStrategy: {ExecutorType: newdeploy, MaxScale: 1}
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: resize
spec:
  environment: {name: "", namespace: ""}
  package: {}
  idletimeout: 5
  podspec:
    containers: [{name: resize, image: example.com/resize}]
  InvokeStrategy:
    StrategyType: execution
    ExecutionStrategy: {ExecutorType: container, MaxScale: 1}
---
apiVersion: fission.io/v1
kind: Environment
metadata:
  name: go
spec:
  version: 3
  poolsize: 2
  runtime: {image: example.com/go-env}
  builder: {image: example.com/go-builder}
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: source
spec:
  environment: {name: go, namespace: ""}
  source: {type: literal, literal: Y29kZQ==}
status: {buildstatus: pending}
