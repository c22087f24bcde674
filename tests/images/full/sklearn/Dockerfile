# Python with scikit-learn, and without kyarn.
FROM kyarn:system
ARG PIP_NO_INDEX=0
COPY . /requirements
RUN python3 -m venv /opt/sklearn \
    && /opt/sklearn/bin/pip install --no-cache-dir --find-links /requirements/wheels -r /requirements/requirements.txt
ENV PATH=/opt/sklearn/bin:$PATH
