# A job on Kubernetes, for KubeRay 1.6 or newer. It has never been launched. See docs/clusters.md.
# It needs the image of the Dockerfile, and a ReadWriteMany volume claim named adaptmt.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: adaptmt
spec:
  entrypoint: adaptmt run jobs/scd_plus.yaml data=/mnt/adaptmt/domains output=/mnt/adaptmt/runs/first
  shutdownAfterJobFinishes: true
  backoffLimit: 2 # a job that is started again continues
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          securityContext: &security {runAsNonRoot: true, fsGroup: 1000}
          containers:
            - name: head
              image: &image YOUR_REGISTRY/adaptmt
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /mnt/adaptmt}
          volumes: &volumes
            - {name: shared, persistentVolumeClaim: {claimName: adaptmt}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        template:
          spec:
            securityContext: *security
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes
