"""A WSGI program whose workers share a folder of journals. It is also gunicorn's settings."""

import os
import time

import pyworkq


def log(*words):
    with open("events", "a") as events:  # one write, so the file gives the order among processes
        events.write(" ".join(map(str, words)) + "\n")


def work(key):
    log("started", key, os.getpid())
    time.sleep(0.02)  # slower than the clients, so that a killed worker leaves a backlog
    log("finished", key, os.getpid())


def make():
    journal = pyworkq.Journal.in_folder("tasks", pyworkq.ThreadPoolExecutor(2), max_attempts=1000)
    journal.register("work", work)

    def app(environ, start_response):
        journal.submit("work", environ["PATH_INFO"])
        start_response("202 Accepted", [("Content-Length", "0")])
        return []

    app.journal = journal
    return app


def post_worker_init(worker):
    log("up", os.getpid())  # first, so that a kill can land in the middle of an adoption
    log("recovered", len(worker.wsgi.journal.recover()), os.getpid())
