"""One task, which keeps its executor for as many seconds as the argument says."""

import sys
import time

from pyspark import SparkContext

with SparkContext() as context:
    context.parallelize([int(sys.argv[1])], 1).foreach(time.sleep)
