from muxd.cli import main

main()
