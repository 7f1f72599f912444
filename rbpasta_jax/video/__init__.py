"""From clips to timed events. Only `reading`, `writing` and `job` import PyAV."""
