# A Dask cluster that grows and shrinks with its work. The master is the scheduler, and each container a worker.
# Dask's ports have no authentication: on a shared cluster, give the namespace a NetworkPolicy.
apiVersion: kyarn.dev/v1alpha1
kind: Application
metadata:
  name: dask
spec:
  image: ghcr.io/dask/dask:latest
  master:
    mode: Protocol
    command: [python, cluster.py]
    files:
      - name: cluster.py
        content: |
          import asyncio, math, os

          from distributed import Client, Scheduler
          from kyarn import AsyncApplicationMaster, Launch

          MAX_WORKERS = 3
          workers = set()


          async def scale_workers(master, scheduler):
              """Keeps the number of workers at the scheduler's adaptive target."""
              command = ["dask", "worker", scheduler.address, "--nthreads=1", "--no-nanny", "--no-dashboard", "--name"]
              while True:
                  target = min(scheduler.adaptive_target(target_duration="1s"), MAX_WORKERS)
                  master.ask(max(0, target - len(workers)), resources={"memory": "512Mi"})
                  if target < len(scheduler.workers):
                      await scheduler.retire_workers(target=target, close_workers=True)
                  events = await master.poll(timeout=0.5)
                  for container in events.allocated:
                      await master.start(Launch(container.id, command=[*command, container.id]))
                      workers.add(container.id)
                  workers.difference_update(status.id for status in events.completed)
                  for status in events.completed:
                      if not (status.lost or status.succeeded):
                          raise RuntimeError(status.diagnostics)
                  if events:
                      print(f"workers: {len(workers)}", flush=True)


          def count_primes(first, last):
              return sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in range(max(first, 2), last))


          async def compute(scheduler):
              async with Client(scheduler.address, asynchronous=True) as client:
                  for limit in 1_000_000, 100_000:
                      step = limit // 50
                      parts = client.map(count_primes, range(0, limit, step), range(step, limit + 1, step))
                      total = client.submit(sum, parts)
                      print(f"{await total} primes below {limit}", flush=True)
                      await client.cancel([*parts, total])
                      while workers:
                          await asyncio.sleep(0.1)


          async def main():
              async with Scheduler(host=os.environ["KYARN_HOST"], port=8786, dashboard=False) as scheduler:
                  async with AsyncApplicationMaster(rpc_port=8786) as master, asyncio.TaskGroup() as group:
                      scaling_task = group.create_task(scale_workers(master, scheduler))
                      await compute(scheduler)
                      scaling_task.cancel()


          asyncio.run(main())
