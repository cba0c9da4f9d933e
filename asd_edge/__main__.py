from asd_edge.cli import main

main(prog_name="asd-edge")
