# One run on Kubernetes, with GPU workers that come and go. It needs KubeRay 1.6 or later.
# Replace the image, the bucket and the MLflow address, and then:
#   kubectl create secret generic coteach --from-literal=AWS_ACCESS_KEY_ID=... \
#     --from-literal=AWS_SECRET_ACCESS_KEY=...
#   kubectl apply -f rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: coteach
spec:
  entrypoint: >-
    python -m orchestrator.pipeline --train s3://my-bucket/data
    --set resources.gpus_per_worker=0.5 --set resources.max_gpus=8
  # A new cluster continues the run, should the head be lost.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      # Long enough to keep a node, and its copy of the data, from one step to the next.
      idleTimeoutSeconds: 600
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: &image registry.example.com/coteach:0.1.0
              env: &env
                - {name: COTEACH_STORAGE, value: "s3://my-bucket/coteach"}
                - {name: MLFLOW_TRACKING_URI, value: "http://mlflow.example.com:5000"}
              envFrom: &secrets
                - secretRef: {name: coteach}
              resources:
                # The head's disk holds the prepared data once.
                requests: {cpu: "4", memory: 16Gi, ephemeral-storage: 50Gi}
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *env
                envFrom: *secrets
                resources:
                  requests: {cpu: "6", memory: 24Gi, ephemeral-storage: 50Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
