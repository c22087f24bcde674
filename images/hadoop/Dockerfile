# A runtime image for YARN programs, with the software that they expect on a NodeManager's host.
#
#   docker build --tag REGISTRY/hadoop:3.5.0 images/hadoop
# Python is for PySpark and for streaming jobs.
ARG BASE=python:3.15-slim-trixie

FROM $BASE AS jars
COPY . /source
# Jars that are already in the build context need no network.
RUN [ -d /source/jars ] || { \
        apt-get update && apt-get install --yes --no-install-recommends maven \
        && mvn --batch-mode --file /source/pom.xml dependency:copy-dependencies \
            -DincludeScope=runtime -DoutputDirectory=/source/jars; }

FROM $BASE
# Hadoop runs bash and ps. Java is 21 because Hadoop clients up to 3.4.1, which jobs bundle, cannot determine the
# current user on Java 23 or later (HADOOP-19212).
ARG PACKAGES="ca-certificates openjdk-21-jre-headless procps"
# Hadoop refuses to start as a user that has no name.
RUN { dpkg --status $PACKAGES >/dev/null 2>&1 || { \
        apt-get update && apt-get install --yes --no-install-recommends $PACKAGES && rm -rf /var/lib/apt/lists/*; }; } \
    && cp -Rs /usr/lib/jvm/java-21-openjdk-*/ /opt/java \
    && mkdir /opt/class-archives && mv /opt/java/bin/java /opt/class-archives \
    && python3 -m compileall -q "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && echo 'yarn:x:65532:65532::/home/yarn:/bin/bash' >>/etc/passwd \
    && echo 'yarn:x:65532:' >>/etc/group \
    && install -d -o 65532 -g 0 -m 775 /home/yarn
# The default yarn.application.classpath has this directory.
COPY --from=jars /source/jars /opt/hadoop/share/hadoop/common
COPY archive-classes /usr/local/bin/
COPY classes.txt.gz /opt/hadoop/
RUN archive-classes hadoop /opt/hadoop/share/hadoop/common /opt/hadoop/classes.txt.gz
COPY java /opt/java/bin/
COPY log4j.properties /etc/hadoop/
COPY hadoop /opt/hadoop/bin/
RUN for name in hdfs mapred yarn; do ln -s hadoop /opt/hadoop/bin/$name; done
ENV JAVA_HOME=/opt/java \
    HADOOP_HOME=/opt/hadoop \
    HADOOP_COMMON_HOME=/opt/hadoop \
    HADOOP_HDFS_HOME=/opt/hadoop \
    HADOOP_MAPRED_HOME=/opt/hadoop \
    HADOOP_YARN_HOME=/opt/hadoop \
    HADOOP_CONF_DIR=/etc/hadoop \
    LANG=C.UTF-8 \
    PATH=/opt/hadoop/bin:/opt/java/bin:$PATH
WORKDIR /home/yarn
USER 65532:65532
