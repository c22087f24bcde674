# One image serves as the operator, the store, the node cache, the sidecar and the default for applications.
ARG BASE=python:3.15-slim-trixie

FROM $BASE AS system
# Without libstdc++, protobuf falls back to pure Python.
ARG PACKAGES="busybox-static ca-certificates curl libstdc++6"
# A base image that already has these packages needs no network. Bytecode is compiled here because the sidecar cannot
# write it, and would otherwise compile it at every pod's start.
RUN { dpkg --status $PACKAGES >/dev/null 2>&1 || { \
        apt-get update && apt-get install --yes --no-install-recommends $PACKAGES && rm -rf /var/lib/apt/lists/*; }; } \
    && python3 -m compileall -q "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && echo 'kyarn:x:65532:65532::/home/kyarn:/bin/sh' >>/etc/passwd \
    && echo 'kyarn:x:65532:' >>/etc/group \
    && install -d -o 65532 -g 0 -m 775 /home/kyarn

FROM system AS dependencies
ARG PIP_NO_INDEX=0
COPY requirements /requirements
RUN python3 -m venv /opt/kyarn \
    && /opt/kyarn/bin/pip install --no-cache-dir --find-links /requirements/wheels -r /requirements/runtime.txt

FROM dependencies AS build
ARG PIP_NO_INDEX=0
RUN /opt/kyarn/bin/pip install --no-cache-dir --find-links /requirements/wheels -r /requirements/build.txt
COPY . /source
RUN /opt/kyarn/bin/pip install --no-cache-dir --no-deps --no-build-isolation --root /staged /source

FROM system
COPY --from=dependencies /opt/kyarn /opt/kyarn
# The paths that the default user can write. Without this list, each slot would search the whole image for them.
RUN find / -xdev \( -path /dev -o -path /proc -o -path /sys \) -prune -o \( -type d -o -type f \) \
        \( -user 65532 -o -perm -002 -o -perm -020 -group 65532 \) -print -prune >/etc/kyarn-writable-paths
ENV PATH=/opt/kyarn/bin:$PATH
WORKDIR /home/kyarn
USER 65532:65532
CMD ["kyarn-operator"]
# Last, so that a change to the source rebuilds only one small layer.
COPY --from=build /staged/opt/kyarn /opt/kyarn
