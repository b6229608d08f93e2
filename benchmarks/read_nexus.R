# Prints the elapsed and the CPU seconds that phangorn takes to read a NEXUS distance matrix.
suppressMessages(library(phangorn))
seconds <- system.time(read.nexus.dist(commandArgs(TRUE)[1]))
cat(seconds[["elapsed"]], seconds[["user.self"]] + seconds[["sys.self"]])
