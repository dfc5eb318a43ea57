import msgpack
import pytest
import zmq

from tests.support import receive, trouble, updater, wait_for
from updater_client import Client, RequestError, Unreachable, watch
from updater_client.link import read_key

CONFIG = '[streams.s]\nfamily = "bernoulli"\n'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("keys")
    for name in ("daemon", "read", "write", "admin", "stranger"):
        assert updater("keygen", made / name).returncode == 0
    return made


def keys(folder, name):
    return {"key": folder / f"{name}.key", "server_key": folder / "daemon.pub"}


def access(folder, roles=("read", "write", "admin")):
    clients = ", ".join(f'{role} = ["{folder}/{role}.pub"]' for role in roles)
    return f'[access]\nkey = "{folder}/daemon.key"\nclients = {{ {clients} }}\n'


@pytest.fixture
def daemon(start, folder):
    return start(access(folder) + CONFIG, keys=keys(folder, "admin"))


def test_keygen_keeps_secrets_private_and_overwrites_nothing(folder):
    before = (folder / "read.key").read_bytes()
    assert updater("keygen", folder / "read").returncode == 1
    assert updater("keygen", folder / "web", "--token").returncode == 0
    assert (folder / "read.key").read_bytes() == before
    assert [(folder / name).stat().st_mode & 0o777 for name in ("read.key", "web.token")] == [0o600] * 2


def test_a_secret_that_anyone_can_read_is_refused(tmp_path):
    for name in ("daemon", "read"):
        updater("keygen", tmp_path / name)
    (tmp_path / "daemon.key").chmod(0o644)
    (tmp_path / "c.toml").write_text(access(tmp_path, ["read"]) + CONFIG)
    assert "chmod 600" in updater("check", tmp_path / "c.toml").stderr


def test_each_role_may_do_only_its_part(daemon, folder):
    with Client(daemon.serve, **keys(folder, "write")) as writer:
        writer.observe("s", True)
        with pytest.raises(RequestError, match="admin"):
            writer.reset("s")
    reader = Client(daemon.serve, **keys(folder, "read"))
    assert (
        reader.summary("s")[0]["n"] == next(watch(daemon.publish, "s", timeout=30, **keys(folder, "read")))[0]["n"] == 1
    )
    reader.observe("s", True)
    with pytest.raises(RequestError, match="role write"):
        reader.close()
    options = ["--key", folder / "read.key", "--server-key", folder / "daemon.pub"]
    assert "role write" in daemon.command("send", "s", "1", *options).stderr
    assert daemon.ask("reset", "s") == {"keys": 1}
    assert read_key(folder / "daemon.key", secret=True).decode() not in daemon.log + str(daemon.ask("status"))


@pytest.mark.parametrize("name", ["stranger", None])
def test_an_unlisted_key_or_none_gets_nothing(daemon, folder, name):
    own = keys(folder, name) if name else {}
    with Client(daemon.serve, timeout=1.5, **own) as client:
        wait_for(lambda: "refused" in (trouble(client.status) or pytest.fail("it was let in")))
    with pytest.raises(Unreachable):
        next(watch(daemon.publish, "s", timeout=1.5, **own))


def connected(daemon, folder, name, kind, address):
    made = daemon.socket(kind)
    made.curve_secretkey, made.curve_publickey = (
        read_key(folder / f"{name}.{end}", end == "key") for end in ("key", "pub")
    )
    made.curve_serverkey = read_key(folder / "daemon.pub", secret=False)
    made.connect(address)
    return made


def test_only_a_writer_may_publish_events(daemon, folder):
    sockets = {name: connected(daemon, folder, name, zmq.XPUB, daemon.listen) for name in ("read", "write")}
    sockets["write"].recv()
    wait_for(lambda: daemon.ask("status")["refused_connections"])
    for made in sockets.values():
        made.send_multipart([b"s", msgpack.packb({"value": 1})])
    assert wait_for(lambda: daemon.accepted("s")) == 1
    assert not sockets["read"].poll(0)


def test_a_reload_takes_a_key_away_from_a_connected_client(daemon, folder):
    with Client(daemon.serve, timeout=1.5, **keys(folder, "write")) as writer:
        wait_for(lambda: not trouble(writer.status))
        assert daemon.reload(access(folder, ["admin"]) + CONFIG) is None
        with pytest.raises(Unreachable):
            writer.status()


def test_a_reload_takes_a_key_away_from_a_connected_publisher_and_subscriber(daemon, folder):
    gone, kept = (connected(daemon, folder, name, zmq.XPUB, daemon.listen) for name in ("write", "admin"))
    deaf, hearing = (connected(daemon, folder, name, zmq.SUB, daemon.publish) for name in ("write", "admin"))
    kept.xpub_verbose = 1
    for publisher, subscriber in (gone, deaf), (kept, hearing):
        subscriber.subscribe("snapshot/")
        publisher.recv(), receive(subscriber)
    assert daemon.reload(access(folder, ["write", "admin"]) + CONFIG) is None  # a key that never came disturbs nobody
    assert not kept.poll(300)
    assert daemon.reload(access(folder, ["admin"]) + CONFIG) is None
    wait_for(lambda: daemon.ask("status")["refused_connections"] >= 2)
    wait_for(lambda: kept.recv() == b"\x01")
    gone.send_multipart([b"s", msgpack.packb({"value": 0})])
    kept.send_multipart([b"s", msgpack.packb({"value": 1})])
    receive(hearing, lambda snapshot: snapshot["columns"]["total"] == [1])
    assert daemon.accepted("s") == 1
    while deaf.poll(100):
        assert receive(deaf)["columns"]["n"] == []


def test_a_refused_publisher_and_subscriber_return_once_their_key_is_listed(start, folder):
    daemon = start(access(folder, ["admin"]) + CONFIG, keys=keys(folder, "admin"))
    publisher = connected(daemon, folder, "write", zmq.XPUB, daemon.listen)
    subscriber = connected(daemon, folder, "write", zmq.SUB, daemon.publish)
    subscriber.subscribe("snapshot/")
    wait_for(lambda: all(f"refused on `{name}`" in daemon.log for name in ("listen", "publish")))
    assert daemon.reload(access(folder) + CONFIG) is None
    publisher.recv()
    publisher.send_multipart([b"s", msgpack.packb({"value": 1})])
    receive(subscriber, lambda snapshot: snapshot["columns"]["total"] == [1])
