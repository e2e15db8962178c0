apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: outlatch
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: outlatch}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    # A replica that goes takes its open streams and its stored bodies with it.
    scaleDown:
      stabilizationWindowSeconds: 900
