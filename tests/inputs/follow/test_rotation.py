"""Each line counts once, whatever happens to its file. In most tests every line has an id of its own."""

import bz2
import gzip
import lzma
import os
import random
import shutil
from compression import zstd
from itertools import chain
from unittest.mock import Mock

import pytest

from tests.inputs.follow.support import Rig, append, lines
from updater import limits
from updater.inputs.follow import listing, rotation, tail

PACKERS = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}
either_name = pytest.mark.parametrize("name", ["a.log", "a.log*"])
up_or_down = pytest.mark.parametrize("is_down", [False, True], ids=["up", "down"])


@pytest.fixture
def log(tmp_path):
    (tmp_path / "a.log").touch()
    return tmp_path / "a.log"


def beside(log, suffix):
    return log.with_name(log.name + suffix)


def compress(path, extension=".gz"):
    beside(path, extension).write_bytes(PACKERS[extension].compress(path.read_bytes()))
    path.unlink()


def started(log, name="a.log", is_down=False):
    """It has read the ids 0 to 9, and has yet to see 10 to 19."""
    rig = Rig(log.with_name(name))
    append(log, lines(0, 10))
    rig.has_exactly(0, 10)
    if is_down:
        rig.stop()
    append(log, lines(10, 20))
    return rig


def test_a_file_that_is_there_at_first_is_read_from_its_end_and_a_later_one_whole(log):
    append(log, lines(-5, 0) + '{"id"')
    beside(log, ".1").write_text(lines(-10, -5))
    beside(log, ".2.gz").write_bytes(gzip.compress(lines(-20, -10).encode()))
    rig = Rig(log.with_name("*"))
    append(log, ": 0}\n")
    append(log.with_name("b.log"), lines(1, 5))
    rig.has_exactly(0, 5)


@pytest.mark.parametrize(("name", "first"), [("a.log", 20), ("a.log*", 0)])
def test_from_start_reads_what_is_matched_and_only_once(log, name, first):
    beside(log, ".2.gz").write_bytes(gzip.compress(lines(0, 10).encode()))
    beside(log, ".1").write_text(lines(10, 20))
    append(log, lines(20, 30))
    rig = Rig(log.with_name(name), 'format = "json"\nfrom_start = true')
    rig.stop()
    rig.has_exactly(first, 30)


def test_a_file_that_comes_later_is_waited_for(tmp_path):
    rig = Rig(tmp_path / "later" / "a.log")
    assert "no file matches" in rig.follower.status()["error"]
    rig.stop()
    (tmp_path / "later").mkdir()
    append(tmp_path / "later" / "a.log", lines(0, 3))
    rig.has_exactly(0, 3)
    assert rig.follower.status() == {"error": None, "files": 1, "lines": 3, "bytes_behind": 0}


@either_name
@up_or_down
@pytest.mark.parametrize("renamed", ["a.log.1", "a.log-20270108", "something-else"])
def test_a_rename_with_a_writer_that_is_slow_to_reopen(log, name, is_down, renamed):
    rig = started(log, name, is_down)
    log.rename(log.with_name(renamed))
    append(log, lines(20, 30))
    rig.has_exactly(0, 30)
    append(log.with_name(renamed), lines(30, 40))
    rig.has_exactly(0, 40)


@either_name
@up_or_down
@pytest.mark.parametrize("extension", PACKERS)
def test_two_rotations_with_compression_between_two_looks(log, name, is_down, extension):
    rig = started(log, name, is_down)
    compress(log.rename(beside(log, ".2")), extension)
    append(log, lines(20, 30))
    compress(log.rename(beside(log, ".1")), extension)
    append(log, lines(30, 40))
    rig.has_exactly(0, 40)
    rig.stop()
    rig.has_exactly(0, 40)
    assert rig.follower.status()["error"] is None


@either_name
@up_or_down
@pytest.mark.parametrize("regrown", [22, 60], ids=["shorter", "longer"])
def test_copytruncate_takes_the_rest_from_the_copy(log, name, is_down, regrown):
    rig = started(log, name, is_down)
    shutil.copy(log, beside(log, ".1"))
    log.write_text(lines(20, regrown))
    rig.has_exactly(0, regrown)


@either_name
def test_a_copy_is_not_read_while_it_is_made_nor_when_it_turns_out_short(log, name):
    rig = started(log, name)
    whole = log.read_bytes()
    for size in (0, 4, 40, len(whole)):
        beside(log, ".1").write_bytes(whole[:size])
        rig.has_exactly(0, 20)
    append(log, lines(20, 25))
    rig.has_exactly(0, 25)
    log.write_text(lines(25, 30))
    rig.has_exactly(0, 30)


@pytest.mark.parametrize("copy", ["a.log.bak", "a.1.log", "a-2027-01-08.log", "a.log.gz"])
def test_a_copy_that_the_glob_matches_does_not_count(log, copy):
    rig = started(log, "*")
    log.with_name(copy).write_bytes((gzip.compress if copy.endswith(".gz") else bytes)(log.read_bytes()))
    rig.has_exactly(0, 20)
    log.write_text(lines(20, 30))
    rig.has_exactly(0, 30)


@up_or_down
def test_a_bare_truncation(log, is_down):
    rig = started(log, is_down=is_down)
    log.write_text(lines(10, 50))
    rig.has_exactly(0, 50)


def test_a_writer_that_keeps_its_offset_leaves_a_hole(log):
    rig = Rig(log)
    with log.open("wb", buffering=0) as writer:
        for first in (0, 500, 1000):
            writer.write(lines(first, first + 500).encode())
            rig.has_exactly(0, first + 500)
            os.truncate(log, 0)


@up_or_down
def test_a_log_that_is_replaced_by_a_longer_version_goes_on(log, is_down):
    rig = started(log, is_down=is_down)
    log.with_name(".draft").write_text(lines(0, 30))
    log.with_name(".draft").replace(log)
    rig.has_exactly(0, 30)


def test_a_file_that_is_deleted_is_read_to_its_end(log):
    rig = started(log)
    log.unlink()
    append(log, lines(20, 30))
    rig.has_exactly(0, 30)


@either_name
@up_or_down
def test_files_with_the_very_same_lines_are_told_apart(log, name, is_down):
    line = lines(7, 8)
    rig = Rig(log.with_name(name))
    append(log, line * 1000)
    rig.look()
    if is_down:
        rig.stop()
    for suffix in (".2", ".1"):
        log.rename(beside(log, suffix))
        append(log, line * 2000)
    assert rig.look().counts() == {"7": 5000}


def test_logs_that_begin_alike_both_count(tmp_path):
    rig = Rig(tmp_path / "*.log")
    for name in ("worker.log", "other.log", "worker-1.log"):
        append(tmp_path / name, lines(0, 1))
        rig.look()
    append(tmp_path / "worker.log", lines(1, 2))
    append(tmp_path / "worker-1.log", lines(2, 3))
    assert rig.look().counts() == {"0": 3, "1": 1, "2": 1}


@up_or_down
def test_links_are_followed_to_where_the_rotation_is(tmp_path, log, is_down):
    (tmp_path / "links").mkdir()
    for name in ("one.log", "two.log"):
        (tmp_path / "links" / name).symlink_to(log)
    rig = Rig(tmp_path / "links" / "*.log")
    append(log, lines(0, 10))
    rig.look()
    if is_down:
        rig.stop()
    append(log, lines(10, 20))
    log.rename(beside(log, ".20270108-113000"))
    append(log, lines(20, 30))
    rig.has_exactly(0, 30)


def test_a_wider_glob_keeps_the_known_files_place_and_starts_the_others_at_their_ends(log):
    append(log.with_name("b.log"), lines(-5, 0))
    rig = started(log)
    rig.declare(log.with_name("*.log"))
    rig.has_exactly(0, 20)


def test_a_folder_that_is_away_for_long_is_not_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(rotation, "LOST_S", 0)
    (tmp_path / "disk").mkdir()
    rig = started(tmp_path / "disk" / "a.log", is_down=True)
    (tmp_path / "disk").rename(tmp_path / "away")
    rig.look().look()
    (tmp_path / "away").rename(tmp_path / "disk")
    rig.has_exactly(0, 20)


@up_or_down
@pytest.mark.parametrize("rotate", [os.rename, shutil.copy])
def test_rotation_into_another_folder_that_the_glob_matches(tmp_path, log, is_down, rotate):
    (tmp_path / "old").mkdir()
    rig = Rig(tmp_path / "**" / "a.log*")
    for first in range(0, 60, 20):
        append(log, lines(first, first + 10))
        rig.has_exactly(0, first + 10)
        if is_down:
            rig.stop()
        append(log, lines(first + 10, first + 20))
        if first:
            compress((tmp_path / "old" / "a.log.1").rename(tmp_path / "old" / f"a.log.{first}"))
        rotate(log, tmp_path / "old" / "a.log.1")
        log.write_text("")
        rig.has_exactly(0, first + 20)


def test_lines_that_went_out_of_reach_are_warned_of(log, caplog):
    rig = started(log, is_down=True)
    log.rename(beside(log, ".1"))
    append(log, lines(20, 30))
    rig.look().stop()
    beside(log, ".1").unlink()
    rig.look().stop()
    assert not caplog.messages
    log.write_text(lines(30, 31))
    rig.has_exactly(0, 31)
    assert ["any lines after the first 110 bytes" in message for message in caplog.messages] == [True]


def test_a_log_that_may_not_be_read_at_first_counts_from_where_it_ended_then(log, monkeypatch):
    append(log, lines(-5, 0))
    with monkeypatch.context() as denied:  # The tests may run as root, whom no mode stops.
        denied.setattr(tail, "_open", Mock(side_effect=PermissionError(13, "Permission denied")))
        rig = Rig(log)
        assert rig.follower.status()["error"] == f"cannot read '{log}': Permission denied"
        append(log, lines(0, 5))
        log.rename(beside(log, ".1"))
        append(log, lines(5, 10))
        rig.look().stop()
    rig.has_exactly(0, 10)
    assert rig.follower.status()["error"] is None


def test_a_half_written_line_waits_and_is_rejected_only_when_its_file_is_done_with(log, monkeypatch):
    rig = Rig(log)
    append(log, lines(0, 1) + '{"id": 1')
    rig.has_exactly(0, 1)
    rig.stop()
    append(log, '}\r\n\n{"id": 2')
    rig.has_exactly(0, 2)
    log.rename(beside(log, ".1"))
    assert not rig.look().engine.status()["rejected"]
    monkeypatch.setattr(tail, "QUIET_S", 0)
    assert rig.look().look().engine.status()["rejected"] == {"malformed": 1}
    assert not rig.status["rejected"]


def test_a_line_that_is_too_long_is_rejected_once_across_a_restart(log):
    rig = Rig(log)
    longest = '{"id": 1}'.ljust(limits.FOLLOWED_LINE_BYTES)
    append(log, lines(0, 1) + longest + "\n" + longest + " \n" + "x" * 3 * limits.FOLLOWED_LINE_BYTES)
    rig.look().stop()
    append(log, lines(-1, 0) + lines(2, 3))
    rig.has_exactly(0, 3)
    assert (rig.engine.status()["rejected"], rig.status["rejected"]) == ({"too_large": 2}, {})


def test_a_round_is_bounded_and_a_compressed_file_resumes_in_its_middle(log):
    rig = Rig(log)
    beside(log, ".1.gz").write_bytes(gzip.compress(lines(0, 25_000).encode()))
    rig.step()
    assert 0 < rig.status["accepted"] < 25_000
    rig.stop()
    rig.has_exactly(0, 25_000)


def test_a_damaged_archive_is_reported_and_holds_nothing_up(log):
    rig = Rig(log)
    beside(log, ".1.gz").write_bytes(gzip.compress(lines(10, 20_000).encode())[:-500])
    append(log, lines(0, 10))
    rig.has_exactly(0, 10)
    assert "a.log.1.gz" in rig.follower.status()["error"]


def test_files_past_the_limit_are_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FOLLOWED_FILES", 3)
    rig = Rig(tmp_path / "*.log")
    for number in range(5):
        append(tmp_path / f"{number}.log", lines(number, number + 1))
    assert len(rig.look().look().counts()) == 3
    assert "more than 3 files" in rig.follower.status()["error"]


def logrotate(log, random, kept=30):
    """Logrotate's own steps, yielding between them."""
    for number in range(kept, 0, -1):
        for extension in ("", ".gz"):
            if beside(log, f".{number}{extension}").exists():
                beside(log, f".{number}{extension}").rename(beside(log, f".{number + 1}{extension}"))
                yield
    log.touch()
    if log.with_name("copies").exists():
        for share in (0, random.random(), 1):
            beside(log, ".1").write_bytes((whole := log.read_bytes())[: round(share * len(whole))])
            yield "no writing" if share == 1 else None  # Logrotate itself loses what is written just now.
        os.truncate(log, 0)
    else:
        log.rename(beside(log, ".1"))
    yield
    if (plain := beside(log, random.choice([".1", ".2"]))).exists():
        packed = gzip.compress(plain.read_bytes())
        for share in (0, random.random(), 1):
            beside(plain, ".gz").write_bytes(packed[: round(share * len(packed))])
            yield
        plain.unlink()


@pytest.mark.parametrize("seed", [*range(20), 79, 107, 109, 151])
def test_any_order_of_writes_looks_kills_and_logrotates_steps(log, seed, monkeypatch):
    chance = random.Random(seed)
    if seed % 2:
        log.with_name("copies").touch()
    monkeypatch.setattr(tail, "QUIET_S", chance.choice([0, 60]))
    rig = Rig(log.with_name(chance.choice(["a.log", "a.log*"])))
    looks = chance.choice([0.05, 0.3, 0.9])
    written = 0
    for _ in range(8):
        for note in chain([None] * 3, logrotate(log, chance)):
            if not note and chance.random() < 0.6:
                append(log, lines(written, written := written + chance.choice([1, 3, 400])))
            if chance.random() < looks:
                rig.step()
            if chance.random() < 0.2:
                rig.stop()
    rig.has_exactly(0, written)
    assert rig.follower.status()["error"] in (None, f"no file matches {rig.config.inputs['log'].follow!r} yet")


@pytest.mark.parametrize("seed", [*range(60), 80, 96, 376, 2412])
def test_logrotates_steps_may_fall_in_the_middle_of_a_look(log, seed, monkeypatch):
    chance = random.Random(seed)
    if seed % 4 == 0:
        log.with_name("copies").touch()
    rig = Rig(log.with_name(chance.choice(["a.log", "a.log*"])))
    written = [0]

    def happenings():
        for _ in range(8):
            for note in chain([None], logrotate(log, chance)):
                if not note and log.exists() and chance.random() < 0.6:
                    written.append(written[-1] + chance.choice([1, 3, 400]))
                    append(log, lines(*written[-2:]))
                yield True

    steps = happenings()
    haste = chance.choice([0.1, 0.3, 0.7])

    def interrupted(call):
        def after_some_steps(*arguments, **named):
            while chance.random() < haste and next(steps, False):
                pass
            return call(*arguments, **named)

        return after_some_steps

    monkeypatch.setattr(tail, "_open", interrupted(tail._open))
    monkeypatch.setattr(listing.Listing, "add", interrupted(listing.Listing.add))
    while next(steps, False):
        rig.step()
        if chance.random() < 0.5:
            rig.stop()
    rig.has_exactly(0, written[-1])


def test_positions_of_files_that_are_gone_are_forgotten(log, monkeypatch):
    monkeypatch.setattr(tail, "QUIET_S", 0)
    monkeypatch.setattr(rotation, "LOST_S", 0)
    rig = Rig(log)
    for number in range(20):
        log.replace(beside(log, ".1"))
        append(log, lines(number, number + 1))
        rig.has_exactly(0, number + 1)
    assert len(rig.look().look().look().engine.node.state.senders.positions) == 3  # the beginning, and two files
