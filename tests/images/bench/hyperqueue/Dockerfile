# Python with HyperQueue, and without kyarn.
FROM kyarn:system
ARG PIP_NO_INDEX=0
COPY . /requirements
RUN python3 -m venv /opt/hyperqueue \
    && /opt/hyperqueue/bin/pip install --no-cache-dir --find-links /requirements/wheels -r /requirements/requirements.txt
ENV PATH=/opt/hyperqueue/bin:$PATH
WORKDIR /home/kyarn
USER 65532:65532
