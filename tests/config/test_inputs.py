from pathlib import Path

import pytest

from updater.config import ConfigError, parse_config

STREAM = '[streams.s]\nfamily = "bernoulli"\n'


def test_each_kind_is_told_by_its_setting_and_a_file_is_found_from_the_configs_folder():
    text = """
    [inputs.web]
    follow = "logs/*.log"
    format = "combined"
    [inputs.apps]
    statsd = "127.0.0.1:8125"
    [inputs.api]
    scrape = "http://127.0.0.1:9100/metrics"
    every = "1m"
    """
    inputs = parse_config(text + STREAM, Path("/srv")).inputs
    assert [it.kind for it in inputs.values()] == ["follow", "statsd", "scrape"]
    assert inputs["web"].follow == "/srv/logs/*.log"
    assert inputs["api"].every == 60


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ('topic = "t"', "give exactly one of follow, statsd, scrape"),
        ('follow = "a"\nstatsd = "127.0.0.1:1"', "give exactly one of"),
        ('follow = "a"', "give either format"),
        ('follow = "a"\nformat = "json"\npattern = "(?P<a>.)"', "give either format"),
        ('follow = "a"\nformat = "combine"', "combined"),
        ('follow = "a"\nformat = "json"\nevery = "1s"', "every"),
        ('statsd = "8125"', "expected an address"),
        ('statsd = "0.0.0.0:8125"', "open to other machines"),
        ('scrape = "127.0.0.1:9100"', "starts with http://"),
    ],
)
def test_a_mistake_is_named_with_its_input(table, complaint):
    with pytest.raises(ConfigError, match=rf"inputs\.x.*{complaint}"):
        parse_config(f"[inputs.x]\n{table}\n{STREAM}")
