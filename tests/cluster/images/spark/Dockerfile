# The Spark that USHER_TEST_SPARK_HOME names, with this machine's Java.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
ADD spark.tar /opt/
COPY start hold.py /opt/
ENV JAVA_HOME=/opt/java SPARK_HOME=/opt/spark
ENTRYPOINT ["/opt/start"]
