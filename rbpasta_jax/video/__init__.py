"""From clips and live frames to timed events. `watcher`, which finds them, needs no PyAV."""
