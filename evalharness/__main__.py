from evalharness.cli.app import main

main()
