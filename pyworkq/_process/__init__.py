"""The process pool: the thread pool's engine, with a process for each worker's thread.

    executor.py   submit        the engine queues the task, as it does for threads
    worker.py     a thread      takes the task, posts its call, and waits without the GIL
    channel.py                  shared memory, and a socket for waking and for large values
    child.py      its process   claims the call, makes it, and answers

So bounds, policies, options, groups and drains need nothing new, and a process that dies was
running one known task. launcher.py starts the processes, and batches.py sends a `map` in batches.
"""
