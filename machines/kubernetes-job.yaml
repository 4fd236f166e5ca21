# Trains on one GPU, and resumes after an eviction. See docs/remote.md.
#   HEADLIGHT_IMAGE=... envsubst <machines/kubernetes-job.yaml | kubectl apply -f -

apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: headlight-results
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: headlight
spec:
  backoffLimit: 4
  # An eviction is no failure, and the next pod waits until this one has saved and ended.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      # The pod's pause process then reaps orphans, as `docker run --init` would.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      containers:
        - name: train
          image: ${HEADLIGHT_IMAGE}
          # Add your config and --env here. With neither, the demo trains.
          args: [headlight, train, --resume-if-exists, --run-id=first]
          env:
            - {name: HEADLIGHT_REQUIRE_GPU, value: "1"}
            - name: HEADLIGHT_INPUTS_URL
              valueFrom:
                secretKeyRef: {name: headlight-inputs, key: url, optional: true}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "6", memory: 12Gi}
            limits: {nvidia.com/gpu: "1"}
          volumeMounts:
            - {name: results, mountPath: /work/results}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: results
          persistentVolumeClaim: {claimName: headlight-results}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
