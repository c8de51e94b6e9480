# A tenant's binding has the name of the account, so resourceNames must take an overlay's prefix as the account does.
nameReference:
  - kind: ServiceAccount
    fieldSpecs:
      - kind: ClusterRole
        path: rules/resourceNames
