apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: releases.deploy.example
spec:
  group: deploy.example
  names: {plural: releases, kind: Release}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status:
              type: object
              properties:
                phase: {type: string}
            spec:
              type: object
              properties:
                chart: {type: string}
                version: {type: string}
                viewers: {type: array, items: {type: string}}
---
# A Monitor belongs to the Release that its `release` label names.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: monitors.deploy.example
spec:
  group: deploy.example
  names: {plural: monitors, kind: Monitor}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            ready: {type: boolean}
