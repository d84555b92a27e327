# Create this three times: two run on the manager, and the third on the worker.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: train-
  annotations:
    kueue-usher.io/accelerator: H100
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: busybox:1.37
          command: [sleep, "600"]
          resources:
            requests: {cpu: "1"}
            limits: {nvidia.com/gpu: 8}
