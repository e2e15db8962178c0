apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
  - network-policy.yaml

configMapGenerator:
  - name: outlatch
    files: [outlatch.toml]
    options:
      # With a steady name, an edit reaches the running pods, which reload it.
      disableNameSuffixHash: true

images:
  - name: outlatch
    newName: outlatch # your registry's name for the image
    newTag: dev
