# Rscript tn93.R ALIGNMENT MATRIX_OUT
# Writes the TN93 matrix of the taxa that are left once no pair is undefined or zero.
args <- commandArgs(TRUE)
writeLines(readLines(args[1]), fasta <- tempfile())
x <- ape::read.dna(fasta, format = "fasta")
d <- as.matrix(ape::dist.dna(x, "TN93", pairwise.deletion = TRUE))
is_invalid <- !is.finite(d) | d <= 0
diag(is_invalid) <- FALSE
selected <- seq_len(nrow(d))
while (any(pairs <- is_invalid[selected, selected, drop = FALSE])) {
  selected <- selected[-which.max(rowSums(pairs))]
}
writeBin(as.vector(d[selected, selected]), args[2])
