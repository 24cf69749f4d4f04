"""The socket, its clients, and what becomes of it at a fork and at exit."""

import json
import os
import shutil
import socket
import stat
import subprocess
import sys
from contextlib import suppress

import pytest

from pyworkq._inspect import server
from pyworkq._inspect.address import Peer
from pyworkq._inspect.answers import POOLS_QUESTION

from ..support import PATIENCE, wait_until

ONE_POOL = 'pool = pyworkq.ThreadPoolExecutor(1, "one"); say("ready"); input()'
CHECKING_OFTEN = """
    import pyworkq._inspect.server
    pyworkq._inspect.server._SECONDS_BETWEEN_CHECKS = 0.01
    pool = pyworkq.ThreadPoolExecutor(1, "one")
"""
NOBODY = 65534

needs_root = pytest.mark.skipif(getattr(os, "geteuid", lambda: 1)() != 0, reason="changes its user")


def connect(path):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(PATIENCE)
    try:
        client.connect(str(path))
    except OSError:
        client.close()
        raise
    return client


def reply_to(client):
    with suppress(ConnectionResetError), client.makefile("rb") as file:
        return file.read()
    return b""


def listens(path):
    with suppress(OSError), connect(path):
        return True
    return False


@pytest.mark.parametrize("value", ["", "0", "off", "please"])
def test_it_is_off_unless_asked_for(start, base, value):
    program = start(ONE_POOL, inspect=value)
    assert list(base.iterdir()) == []
    assert ("must be 1 or 0, not 'please'" in program.finish()) == (value == "please")


def test_the_socket_is_private_unseen_and_gone_at_exit(start, command):
    program = start(
        """
        os.umask(0)
        pyworkq.allow_inspection(), pyworkq.allow_inspection()
        pool = pyworkq.ThreadPoolExecutor(1, "one")
        say("ready"), input()
        assert threading.active_count() == 1
        """,
        inspect="",
        flags=["-X", "dev"],
    )
    assert stat.S_IMODE(program.socket.parent.stat().st_mode) == 0o700
    assert stat.S_IMODE(program.socket.stat().st_mode) == 0o600
    assert command.json("diagnose", program.pid)[0]["name"] == "one"
    assert program.finish() == ""
    assert list(program.socket.parent.iterdir()) == []


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ("open", "open to other users"),
        ("link", "a link or a file"),
        pytest.param("foreign", f"belongs to the user {NOBODY}", marks=needs_root),
    ],
)
def test_a_folder_that_is_not_private_is_refused(start, base, flaw, cause):
    folder, other = base / f"pyworkq-{os.geteuid()}", base / "other"
    other.mkdir(0o700)
    folder.symlink_to(other) if flaw == "link" else other.rename(folder)
    if flaw == "open":
        folder.chmod(0o750)
    elif flaw == "foreign":
        os.chown(folder, NOBODY, NOBODY)
    program = start("""
        try:
            pyworkq.allow_inspection()
        except OSError as error:
            say(error)
    """)
    assert cause in program.first and "PYWORKQ_INSPECT_DIR" in program.first
    assert "PYWORKQ_INSPECT has no effect" in program.finish()
    assert list(folder.iterdir()) == []


def test_another_user_gets_no_answer(base, monkeypatch):
    monkeypatch.setattr(server, "peer_of", lambda _: Peer(1, os.geteuid() + 1))
    own = server.Server(str(base))
    with connect(own.path) as client:
        client.sendall(POOLS_QUESTION)
        own._take_turn()
        assert reply_to(client) == b""
    own.close()


def test_a_client_that_is_silent_or_does_not_read_is_dropped(base, make_pool, monkeypatch):
    monkeypatch.setattr(server, "_SECONDS_FOR_A_CLIENT", 0.01)
    make_pool(1, "x" * 10**6)  # more than a socket holds
    own = server.Server(str(base))
    with connect(own.path) as silent, connect(own.path) as deaf:
        deaf.sendall(POOLS_QUESTION)
        own._take_turn(), own._take_turn()
        assert reply_to(silent) == b""
        assert len(reply_to(deaf)) < 10**6
    own.close()


def test_bad_clients_do_no_harm(start, command):
    program = start("""
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        pool = pyworkq.ThreadPoolExecutor(1, "x" * 10**6)
        say("ready"), input()
    """)
    with connect(program.socket) as leaving:
        leaving.sendall(POOLS_QUESTION), leaving.recv(1)
    for rubbish in (b"\n", b"\xff\0\n", b"pyworkq/1 pools\n", b"x" * 5000):
        with connect(program.socket) as client, client.makefile("rb") as file:
            client.sendall(rubbish)
            assert list(json.loads(file.readline())) == ["error"]
    assert len(command.names(program.pid)) == 1
    assert len(command.json("diagnose", program.pid, "x" * 10**6)) == 1
    assert program.finish() == ""


def test_an_exit_that_hangs_can_be_looked_into(start, command):
    program = start("""
        def outlive():
            while pool.stats().state == "running":
                time.sleep(0.001)
            say("exiting"), hold()
        pool = pyworkq.ThreadPoolExecutor(1, "last")
        pool.submit(outlive)
    """)
    assert "last (shutting_down)" in command("top", program.pid, "--once").out
    assert "outlive" in command("diagnose", program.pid).out


def test_a_parent_shows_its_descendants_and_each_cleans_up_after_itself(start, command):
    program = start(
        """
        if os.fork():
            os.wait(), say("done"), input(), sys.exit()
        pyworkq.allow_inspection()
        pool = pyworkq.ThreadPoolExecutor(1, "inherited")
        pool.submit(int).result()
        if os.fork():
            os.wait(), say("alone"), input(), sys.exit()
        say(os.getppid(), os.getpid()), input()
        """,
        inspect="",
    )
    child, grandchild = map(int, program.first.split())

    def completed(pid):
        return {pool["pid"]: pool["completed"] for pool in command.json("top", pid)}

    assert completed(program.pid) == {child: 1, grandchild: 0}
    assert completed(grandchild) == {grandchild: 0}
    program.proceed(), program.hear()
    assert completed(program.pid) == {child: 1}
    assert os.listdir(program.socket.parent) == [f"{child}.sock"]
    program.proceed(), program.hear()
    assert os.listdir(program.socket.parent) == []


def test_a_child_does_not_keep_its_parents_socket_open(start):
    program = start("""
        if os.fork() == 0:
            say("forked"), hold()
        input()
    """)
    assert listens(program.socket)
    program.process.kill(), program.process.wait()
    assert not listens(program.socket)


def test_a_child_that_a_thread_forked_ends_with_that_thread(start):
    source = """
    def fork():
        if os.fork():
            say(os.wait()[1])
    pyworkq.allow_inspection()
    thread = threading.Thread(target=fork)
    thread.start(), thread.join()
    """
    assert start(CHECKING_OFTEN + source, inspect="").first == "0"


def test_a_subprocess_with_a_preexec_fn_gets_no_socket(start):
    program = start("""
        import subprocess
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, preexec_fn=os.setsid)
        say("started"), input(), child.communicate()
    """)
    assert list(program.socket.parent.iterdir()) == [program.socket]


def test_the_socket_of_a_child_that_skips_its_exit_handlers_is_removed(start):
    source = """
    pyworkq.allow_inspection()
    if os.fork() == 0:
        os._exit(0)
    os.wait(), say("ended"), input()
    """
    program = start(CHECKING_OFTEN + source, inspect="")
    wait_until(lambda: list(program.socket.parent.iterdir()) == [program.socket])


@pytest.mark.parametrize("mapping", [["--map-user=1234"], []], ids=["mapped", "unmapped"])
def test_a_process_in_a_user_namespace_is_found(start, command, mapping):
    prefix = ["unshare", "--user", *mapping]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("user namespaces are not available")
    program = start(ONE_POOL, prefix=prefix)
    assert command.names(program.pid) == ["one"]


@needs_root
@pytest.mark.skipif(sys.platform != "linux", reason="needs user namespaces")
def test_root_is_answered_by_a_user_namespace_that_does_not_map_it(start, command, base):
    base.chmod(0o1777)
    source = """
        import ctypes, pathlib
        allow, libc = pyworkq.allow_inspection, ctypes.CDLL(None)
        os.setuid(1234), libc.prctl(4, 1, 0, 0, 0)  # PR_SET_DUMPABLE, to own /proc/self again
        if libc.unshare(0x10000000):  # CLONE_NEWUSER
            say("unavailable"), sys.exit()
        pathlib.Path("/proc/self/uid_map").write_text("7 1234 1")
        pool = pyworkq.ThreadPoolExecutor(1, "one")
        allow(), say("ready"), input()
    """
    if (program := start(source, inspect="")).first == "unavailable":
        pytest.skip("user namespaces are not available")
    assert command.names(program.pid) == ["one"]


def test_the_socket_of_a_killed_process_is_removed_by_the_next(start, command):
    killed, living = start(ONE_POOL), start(ONE_POOL)
    killed.process.kill(), killed.process.wait()
    assert killed.socket.exists()
    assert command.names(start(ONE_POOL).pid) == ["one"]
    assert not killed.socket.exists() and living.socket.exists()


def test_a_reused_pid_is_not_taken_for_its_former_owner(start, command):
    former = start(ONE_POOL)
    program = start(
        """
        pool = pyworkq.ThreadPoolExecutor(1, "new")
        say("ready"), input(), pyworkq.allow_inspection(), say("allowed"), input()
        """,
        inspect="",
    )
    os.link(former.socket, program.socket)
    assert "PYWORKQ_INSPECT=1" in command("top", program.pid, status=1).err
    former.process.kill(), former.process.wait()
    assert "PYWORKQ_INSPECT=1" in command("top", program.pid, status=1).err
    program.proceed(), program.hear()
    assert command.names(program.pid) == ["new"]


def test_a_deleted_socket_comes_back(start, command):
    program = start(CHECKING_OFTEN + "    pyworkq.allow_inspection(), say(1), input()", inspect="")
    program.socket.unlink()
    wait_until(lambda: listens(program.socket))
    assert command.names(program.pid) == ["one"]


def test_a_daemon_that_reuses_the_descriptor_keeps_its_own_clients(base):
    own = server.Server(str(base))
    with socket.socket(socket.AF_UNIX) as programs:
        programs.bind(str(base / "program"))
        programs.listen()
        number = os.dup2(programs.fileno(), own.listener.socket.fileno())
    with socket.socket(fileno=number) as programs, connect(base / "program"):
        own._take_turn()
        programs.setblocking(False)
        programs.accept()[0].close()
    assert listens(own.path)
    own.close()


@needs_root
def test_a_worker_that_drops_privileges_moves_to_its_users_folder(start, command, base):
    base.chmod(0o1777)
    source = f"    pyworkq.allow_inspection(), os.setuid({NOBODY}), say(1), input()"
    program = start(CHECKING_OFTEN + source, inspect="")
    wait_until(lambda: listens(base / f"pyworkq-{NOBODY}" / program.socket.name))
    assert command.names(program.pid) == ["one"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs sigtimedwait")
def test_its_thread_takes_no_signal_from_the_program(start):
    program = start(f"""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)
        say(signal.sigtimedwait([signal.SIGTERM], {PATIENCE}).si_signo == signal.SIGTERM)
    """)
    assert (program.first, program.finish()) == ("True", "")


def test_answering_imports_nothing(start, command):
    """A stuck thread may hold a module's lock."""
    program = start("""
        pool = pyworkq.ThreadPoolExecutor(1)
        pool.submit(hold), started.acquire()
        before = set(sys.modules)
        say("ready"), input(), say(sorted(set(sys.modules) - before))
    """)
    command("top", program.pid, "--once"), command("diagnose", program.pid)
    program.proceed()
    assert program.hear() == "[]"
