from l2hmc.cli import main

main()
