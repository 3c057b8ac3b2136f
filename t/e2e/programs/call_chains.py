"""Waits in two system calls in turn, each below a function that is named after it."""

import select
import time


def do_sleep():
    time.sleep(0.001)


def do_select():
    select.select([], [], [], 0.001)


print("ready", flush=True)
while True:
    do_sleep()
    do_select()
