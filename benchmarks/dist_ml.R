# Rscript dist_ml.R ALIGNMENT MODEL MATRIX_OUT
# Writes phangorn's maximum likelihood protein distances, and prints the seconds they took.
args <- commandArgs(TRUE)
x <- phangorn::read.phyDat(args[1], format = "fasta", type = "AA")
start <- Sys.time()
d <- phangorn::dist.ml(x, args[2], exclude = "pairwise")
cat(as.numeric(Sys.time() - start, units = "secs"))
writeBin(as.vector(as.matrix(d)), args[3])
