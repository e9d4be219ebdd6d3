# One shard of a sweep for each index of a Kubernetes Job. Set the image, which needs `sh` and
# `caplab`, and the scenarios and seeds. SHARDS must equal `completions`.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: caplab-results
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: caplab-sweep
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  # A shard that is killed, or exits with 75 for a locked folder or a full disk, is retried. The
  # pauses double from 10 s, so six outlast the lock that a lost node leaves on a shared volume.
  backoffLimitPerIndex: 6
  # Two pods must not work in one shard's folder at once.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      # Bad usage or input would fail every shard, every time.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
      # An eviction is not the shard's fault. Its next pod goes on from the folder.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: sweep
          image: caplab:0.1.0
          env:
            - {name: SHARDS, value: "8"}
          command:
            - sh
            - -c
            - |
              caplab sweep activemq-chaos zookeeper-chaos --seeds 0..100000 --jobs 2 \
                --shard "$JOB_COMPLETION_INDEX/$SHARDS" --out "/results/shard-$JOB_COMPLETION_INDEX"
              status=$?
              # A verdict is finished work, whichever it is. The merge gives the sweep's.
              case $status in 1 | 3) exit 0 ;; *) exit $status ;; esac
          resources:
            requests: {cpu: "2", memory: 512Mi}
          volumeMounts:
            - {name: results, mountPath: /results}
      volumes:
        - name: results
          persistentVolumeClaim: {claimName: caplab-results}
