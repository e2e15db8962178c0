# Apart from the rest, because it needs the Prometheus Operator's resource types.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - pod-monitor.yaml
