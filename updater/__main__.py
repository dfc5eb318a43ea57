"""The entry point. It imports nothing until Ctrl-C can be caught."""


def main() -> None:
    try:
        from updater import cli

        cli.main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None


if __name__ == "__main__":
    main()
