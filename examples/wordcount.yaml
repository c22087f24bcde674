# Map and reduce with a custom ApplicationMaster. It needs only an image with Python 3.9 or newer: kyarn adds the SDK.
apiVersion: kyarn.dev/v1alpha1
kind: Application
metadata:
  name: wordcount
spec:
  files:
    - name: steps.py
      content: |
        import collections, json, os, pathlib, re, sys, zlib

        step, number, reducers = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
        output = pathlib.Path(os.environ["KYARN_OUTPUT_DIR"])
        counts = collections.Counter()
        if step == "map":
            counts.update(re.findall("[a-z]+", pathlib.Path("input").read_text().lower()))
            for part in range(reducers):
                share = {word: count for word, count in counts.items() if zlib.crc32(word.encode()) % reducers == part}
                (output / f"part-{part}.json").write_text(json.dumps(share))
        else:
            for path in pathlib.Path("maps").glob(f"*/part-{number}.json"):
                counts.update(json.loads(path.read_text()))
            (output / "counts.json").write_text(json.dumps(counts))
  master:
    mode: Protocol
    command: [python3, master.py, /usr/share/common-licenses]
    files:
      - name: master.py
        content: |
          import collections, json, pathlib, sys

          from kyarn import ApplicationMaster, Launch

          MAX_RUNNING, REDUCERS = 3, 2


          def run_step(master, step, inputs):
              """Runs one container for each input, and reruns the input of a lost container."""
              waiting, running = list(enumerate(inputs)), {}
              while waiting or running:
                  master.ask(min(len(waiting), MAX_RUNNING - len(running)))
                  events = master.poll()
                  for container in events.allocated:
                      number, file = running[container.id] = waiting.pop()
                      command = ["python3", "steps.py", step, str(number), str(REDUCERS)]
                      master.start(Launch(container.id, command=command, files=[file], label=f"{step}/{number}"))
                  for status in events.completed:
                      work = running.pop(status.id)
                      if status.lost:
                          waiting.append(work)
                      elif not status.succeeded:
                          sys.exit(status.diagnostics)


          with ApplicationMaster() as master:
              texts = [path for path in pathlib.Path(sys.argv[1]).iterdir() if not path.is_symlink()]
              run_step(master, "map", [{"name": "input", "content": path.read_text()} for path in texts])
              master.report(0.8)
              run_step(master, "reduce", [{"name": "maps", "url": "kyarn://outputs/map"}] * REDUCERS)
              counts = collections.Counter()
              for _, _, _, file in master.store().output_files(prefix="reduce"):
                  counts.update(json.load(file))
              print(f"{sum(counts.values())} words in {len(texts)} files")
              for word, count in counts.most_common(5):
                  print(count, word)
