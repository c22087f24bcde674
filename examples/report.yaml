# A Python program and its data, with no image to build: files are linked into the directory where the command starts.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sales
data:
  sales.csv: |
    region,amount
    north,120
    south,80
    north,45
---
apiVersion: kyarn.dev/v1alpha1
kind: Application
metadata:
  name: report
spec:
  files:
    - name: data/sales.csv
      configMap: {name: sales, key: sales.csv}
    - name: report.py
      content: |
        import collections, csv, sys

        totals = collections.Counter()
        with open(sys.argv[1], newline="") as rows:
            for row in csv.DictReader(rows):
                totals[row["region"]] += int(row["amount"])
        for region, total in totals.most_common():
            print(region, total)
  master:
    command: [python, report.py, data/sales.csv]
