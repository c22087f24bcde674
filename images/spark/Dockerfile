# The Hadoop runtime image with Spark in it, so that no job uploads Spark's jars or loads its classes from them.
#
#   docker build --tag hadoop:3.5.0 images/hadoop
#   docker build --tag REGISTRY/spark:4.3.0 images/spark
ARG HADOOP_IMAGE=hadoop:3.5.0

FROM $HADOOP_IMAGE AS spark
USER 0
COPY . /source
# A Spark that is already in the build context needs no network.
RUN [ -d /source/pyspark ] || python3 -m pip install --no-deps --no-compile --target /source --requirement /source/spark.txt

FROM $HADOOP_IMAGE
USER 0
COPY --from=spark /source/pyspark /opt/spark
COPY classes.txt.gz /opt/spark/
RUN archive-classes spark /opt/spark/jars /opt/spark/classes.txt.gz
ENV SPARK_HOME=/opt/spark PATH=/opt/spark/bin:$PATH
USER 65532:65532
