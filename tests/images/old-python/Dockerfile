# The oldest Python that the shipped SDK runs on, without kyarn.
FROM kyarn:system
COPY python /opt/old-python
ENV PATH=/opt/old-python/bin:$PATH
