# The smallest application: one command, in kyarn's own image.
apiVersion: kyarn.dev/v1alpha1
kind: Application
metadata:
  name: hello
spec:
  master:
    script: echo "hello from $KYARN_APPLICATION_ID"
