# Five jobs, three at a time, each with an index of its own.
apiVersion: batch/v1
kind: Job
metadata:
  name: squares
spec:
  completionMode: Indexed
  completions: 5
  parallelism: 3
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: square
          image: busybox
          command: [expr, "1", "+", "$(JOB_COMPLETION_INDEX)", "*", "$(JOB_COMPLETION_INDEX)"]
          resources:
            requests: {cpu: 500m, memory: 256Mi}
