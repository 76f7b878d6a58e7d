"""Spark with two executor processes on loopback, and its Kafka connector from Maven."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

from tests.support.needs import module, program


def connector_jars():
    version = module("pyspark", "spark").__version__
    maven = program("mvn", remedy="Java 17 or later and Maven (apt-get install default-jre-headless maven)")
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamdrift" / f"spark-{version}"
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "complete").exists():
            (home / "pom.xml").write_text(
                "<project><modelVersion>4.0.0</modelVersion><groupId>streamdrift</groupId><artifactId>spark</artifactId>"
                "<version>1</version><dependencies><dependency><groupId>org.apache.spark</groupId>"
                f"<artifactId>spark-sql-kafka-0-10_2.13</artifactId><version>{version}</version>"
                "<exclusions><exclusion><groupId>org.apache.hadoop</groupId><artifactId>*</artifactId></exclusion>"
                "</exclusions></dependency></dependencies></project>"
            )
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
            wanted = "spark-sql-kafka-0-10_2.13,spark-token-provider-kafka-0-10_2.13,kafka-clients,commons-pool2"
            command = [
                maven,
                "--batch-mode",
                "--quiet",
                goal,
                "-DoutputDirectory=libs",
                f"-DincludeArtifactIds={wanted}",
            ]
            subprocess.run(command, cwd=home, check=True)
            (home / "complete").touch()
    return f"{home}/libs/*"


def session(folder):
    """`local-cluster` starts a master and two workers in the driver's JVM, and each executor as a process."""
    jars, pyspark = connector_jars(), module("pyspark", "spark")
    from pyspark.sql import SparkSession

    # Workers keep their files under the home, so it is one of links.
    home = Path(folder) / "spark-home"
    if not home.exists():
        home.mkdir(parents=True)
        for part in ("bin", "jars", "python"):
            (home / part).symlink_to(Path(pyspark.__file__).parent / part)
        (home / "RELEASE").touch()
    os.environ.update(
        SPARK_HOME=str(home),
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="127.0.0.1",
        SPARK_SCALA_VERSION="2.13",
        PYSPARK_PYTHON=sys.executable,
    )
    settings = {"ui.enabled": "false", "ui.showConsoleProgress": "false", "master.rest.enabled": "false"}
    settings |= {"sql.shuffle.partitions": "2", "sql.session.timeZone": "UTC", "local.dir": str(folder)}
    settings |= {"driver.host": "127.0.0.1", "task.maxFailures": "3", "log.level": "ERROR"}
    for side in ("driver", "executor"):
        settings[f"{side}.extraClassPath"] = jars
        settings[f"{side}.extraJavaOptions"] = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1"
    builder = SparkSession.builder.master("local-cluster[2,1,1024]")
    return builder.config(map={f"spark.{key}": value for key, value in settings.items()}).getOrCreate()
