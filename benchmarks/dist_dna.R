# Rscript dist_dna.R ALIGNMENT MODEL MATRIX_OUT
# Writes the matrix under pairwise deletion, and prints the seconds it took.
args <- commandArgs(TRUE)
writeLines(readLines(args[1]), fasta <- tempfile())
x <- ape::read.dna(fasta, format = "fasta")
start <- Sys.time()
d <- ape::dist.dna(x, args[2], pairwise.deletion = TRUE)
cat(as.numeric(Sys.time() - start, units = "secs"))
writeBin(as.vector(as.matrix(d)), args[3])
