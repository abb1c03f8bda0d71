from opfnet.cli import main

main()
