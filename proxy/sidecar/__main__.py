import sys


def main() -> int:
    if sys.argv[1:] == ["status", "--line"]:  # it runs at every redraw, and has no time for argparse
        from sidecar import status_line

        return status_line.show()
    from sidecar import cli

    return cli.main()


if __name__ == "__main__":
    raise SystemExit(main())
