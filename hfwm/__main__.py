from hfwm.cli import main

main()
