"""The `watch` process.

    sources -> MachineMonitor -> AlarmManager -> Dispatcher -> history, outputs, web
                                      ^
    operator commands -> history -> queue

`Watcher` runs that pipeline on one thread. Sources, the history and outputs do their I/O on others.
"""
