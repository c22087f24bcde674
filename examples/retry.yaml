# Fails once, and succeeds on its second attempt. `kubectl get yattempt` shows both.
apiVersion: kyarn.dev/v1alpha1
kind: Application
metadata:
  name: retry
spec:
  maxAttempts: 3
  lifetimeSeconds: 600
  master:
    resources: {cpu: 100m, memory: 64Mi}
    script: |
      if [ "$KYARN_ATTEMPT" = 1 ]; then
        echo "the database is not up yet" >&2
        exit 3
      fi
      echo "done on attempt $KYARN_ATTEMPT"
