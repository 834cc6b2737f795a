"""Building a dataset on disk, in parts that outlive the process."""
