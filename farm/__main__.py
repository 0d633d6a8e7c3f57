from farm.cli.main import main

main(prog_name="farm")
