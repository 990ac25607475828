import signal
import sys


def main() -> None:
    # Before any slow import. The configuration is yet to be read, so there is nothing to reload.
    if sys.argv[1:2] == ["run"] and sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    from robust_agent import cli

    cli.main()


if __name__ == "__main__":
    main()
