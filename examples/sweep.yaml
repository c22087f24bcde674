# A parameter sweep: fit a line by gradient descent with each pair of settings, then pick the best fit.
apiVersion: kyarn.dev/v1alpha1
kind: Application
metadata:
  name: sweep
spec:
  tasks:
    - name: fit
      parameters:
        grid:
          RATE: [0.001, 0.01, 0.1, 0.5]
          STEPS: [10, 100, 1000]
      parallelism: 3
      maxRetries: 1
      timeoutSeconds: 120
      command: [python, fit.py]
      files:
        - name: fit.py
          content: |
            import json, os, pathlib, statistics

            rate, steps = float(os.environ["RATE"]), int(os.environ["STEPS"])
            points = [(x / 50, 3 * x / 50 + 2) for x in range(50)]
            slope = intercept = 0.0
            for _ in range(steps):
                errors = [(slope * x + intercept - y, x) for x, y in points]
                slope -= 2 * rate * statistics.fmean(error * x for error, x in errors)
                intercept -= 2 * rate * statistics.fmean(error for error, _ in errors)
            loss = statistics.fmean((slope * x + intercept - y) ** 2 for x, y in points)
            fit = {"rate": rate, "steps": steps, "slope": slope, "intercept": intercept, "loss": loss}
            pathlib.Path(os.environ["KYARN_OUTPUT_DIR"], "fit.json").write_text(json.dumps(fit))
    - name: best
      dependsOn: [fit]
      command: [python, best.py]
      files:
        - name: fits
          url: kyarn://outputs/fit
        - name: best.py
          content: |
            import json, pathlib

            fits = [json.loads(path.read_text()) for path in pathlib.Path("fits").glob("*/fit.json")]
            best = min(fits, key=lambda fit: fit["loss"])
            print("best of {}: y = {slope:.3f} x + {intercept:.3f} at rate {rate}, {steps} steps".format(len(fits), **best))
