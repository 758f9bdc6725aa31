# A server on Kubernetes, for KubeRay 1.6 or newer. It has never been launched. See docs/clusters.md.
# It needs the image of the Dockerfile, a ReadWriteMany volume claim named adaptmt, and a secret
# named adaptmt whose `api-key` clients must send.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: adaptmt
spec:
  serveConfigV2: |
    applications:
      - name: adaptmt
        import_path: adaptmt.serving.server.deployment:application
        args: # those of adaptmt.load, and the number and the size of the replicas
          model: /mnt/adaptmt/models/first
          replicas: 2
          cpus: 4
          gpus: 0
    logging_config: {enable_access_log: false}
  rayClusterConfig:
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
              env: &key
                - name: ADAPTMT_API_KEY
                  valueFrom: {secretKeyRef: {name: adaptmt, key: api-key}}
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /mnt/adaptmt}
          volumes: &volumes
            - {name: shared, persistentVolumeClaim: {claimName: adaptmt}}
    workerGroupSpecs:
      - groupName: replicas
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        template:
          spec:
            securityContext: *security
            containers:
              - name: worker
                image: *image
                env: *key
                resources:
                  limits: {cpu: "4", memory: 8Gi}
                volumeMounts: *mounts
            volumes: *volumes
