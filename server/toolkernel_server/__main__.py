from toolkernel_server.cli import main

main()
