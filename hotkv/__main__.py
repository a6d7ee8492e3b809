from hotkv.cli import main

main()
