# Python with Dask, and without kyarn.
FROM kyarn:system
ARG PIP_NO_INDEX=0
COPY . /requirements
RUN python3 -m venv /opt/dask \
    && /opt/dask/bin/pip install --no-cache-dir --find-links /requirements/wheels -r /requirements/requirements.txt
ENV PATH=/opt/dask/bin:$PATH
