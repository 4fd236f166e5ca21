# Trains one run in two pods under torchrun. See docs/remote.md.
#   HEADLIGHT_IMAGE=... envsubst <machines/kubernetes-ranks.yaml | kubectl apply -f -
# For more pods, raise completions, parallelism and --nnodes together.

apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: headlight-ranks-results
spec:
  # Only the first pod writes results, but a Job gives all of its pods the same volumes.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
---
# Gives the first pod a name that the others can resolve.
apiVersion: v1
kind: Service
metadata:
  name: headlight-ranks
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: headlight-ranks}
---
# torch.distributed has no authentication, so only the Job's own pods may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: headlight-ranks
spec:
  podSelector:
    matchLabels: {batch.kubernetes.io/job-name: headlight-ranks}
  ingress:
    - from:
        - podSelector:
            matchLabels: {batch.kubernetes.io/job-name: headlight-ranks}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: headlight-ranks
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # When one pod is evicted the others fail, and are replaced too. Those failures count.
  backoffLimit: 20
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    spec:
      subdomain: headlight-ranks
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      shareProcessNamespace: true
      automountServiceAccountToken: false
      securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      containers:
        - name: train
          image: ${HEADLIGHT_IMAGE}
          args:
            - torchrun
            - --no-python
            - --nproc-per-node=gpu
            - --nnodes=2
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=headlight-ranks-0.headlight-ranks
            - --master-port=29500
            - headlight
            - train
            # Add your config and --env here. With neither, the demo trains.
            - --resume-if-exists
            - --run-id=first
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
          persistentVolumeClaim: {claimName: headlight-ranks-results}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
